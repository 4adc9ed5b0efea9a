// Looks a host name up in sets. A name is hashed from its last byte backwards, so one pass yields
// the hash of each of its parent domains.
#pragma once

#include "kernels/abi/program.h"
#include "kernels/util/set_lookup.h"
#include "kernels/util/text.h"

struct host_hasher {
    struct sip sip;
    u64 word; // the bytes that `sip` has not taken yet
    u32 length;
};

DEVICE void host_hasher_take(struct host_hasher *hasher, u8 byte) {
    hasher->word |= (u64)byte_lower(byte) << hasher->length % 8 * 8;
    if (++hasher->length % 8 == 0) {
        sip_take(&hasher->sip, hasher->word);
        hasher->word = 0;
    }
}

DEVICE struct set_hash host_hash_so_far(const struct host_hasher *hasher, u32 flags) {
    return set_hash_finish(hasher->sip, (u64)hasher->length << 56 | hasher->word, flags);
}

// `sets` has a bit for each of the program's sets to search.
DEVICE_CALL bool sets_have_host(const struct program *program, u32 sets, struct text name) {
    enum { LONGEST_ENTRY = 253 };
    ROLLED
    for (; sets; sets &= sets - 1) {
        const struct set_head *head = program->sets[lowest_bit(sets)];
        if (!head)
            continue;
        u64 table = dev_load_u64(&head->slots);
        struct host_hasher hasher = {.sip = sip_start(head->secret)};
        ROLLED
        for (u32 start = name.length; start-- > 0 && hasher.length < LONGEST_ENTRY;) {
            host_hasher_take(&hasher, name.bytes[start]);
            if ((!start || name.bytes[start - 1] == '.') &&
                set_has_hash(table, host_hash_so_far(&hasher, start ? SET_BELOW : SET_ITSELF)))
                return true;
        }
    }
    return false;
}
