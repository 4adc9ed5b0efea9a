// Searches a set's table. The loads pass by a GPU's L1 cache, which would not see the host's
// writes.
#pragma once

#include "gpuwire/device/atomics.h"
#include "kernels/abi/sets.h"
#include "kernels/util/siphash.h"

// `last` is the message's last word, with its length in the top byte.
DEVICE struct set_hash set_hash_finish(struct sip sip, u64 last, u32 flags) {
    sip_take(&sip, last);
    u64 slot = (sip_first_half(&sip) & ~(u64)SET_FLAGS) | flags;
    return (struct set_hash){.slot = slot, .bucket = (u32)sip_second_half(&sip)};
}

DEVICE bool set_slot_matches(u64 slot, u64 wanted) {
    return (slot ^ wanted) <= SET_FLAGS && slot & wanted & SET_FLAGS;
}

// Whether an entry has this hash and one of its flags. `table` is a head's `slots`.
DEVICE bool set_has_hash(u64 table, struct set_hash hash) {
    const u64 *slots = (const u64 *)(table & ~(u64)SET_SIZE_MASK);
    u32 mask = (1U << (table & SET_SIZE_MASK)) - 1;
    ROLLED
    for (u32 step = 0; step <= mask; step++) {
        const u64 *bucket = slots + (u64)((hash.bucket + step) & mask) * SET_BUCKET_SLOTS;
        struct vec16 first = dev_load_vec16(bucket);
        struct vec16 second = dev_load_vec16(bucket + 2);
        if (set_slot_matches(first.low, hash.slot) || set_slot_matches(first.high, hash.slot) ||
            set_slot_matches(second.low, hash.slot) || set_slot_matches(second.high, hash.slot))
            return true;
        if (!(first.low & SET_OVERFLOWED))
            break;
    }
    return false;
}
