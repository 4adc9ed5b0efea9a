// Looks an address up in sets, once for each prefix length that a set has.
#pragma once

#include "kernels/abi/program.h"
#include "kernels/util/set_lookup.h"

DEVICE u64 top_bits(u64 word, u32 count) {
    return count < 64 ? word & ~(~0ULL >> count) : word;
}

// `length_bit` is the prefix length's place in a head's `lengths`. An IPv4 address is in `low`.
DEVICE struct set_hash set_hash_prefix(const u64 *secret, u64 high, u64 low, u32 length_bit) {
    struct sip sip = sip_start(secret);
    u64 last = 5ULL << 56 | top_bits(low, 32 + length_bit) << 8 | length_bit;
    if (length_bit >= SET_FIRST_IPV6_LENGTH) {
        u32 length = length_bit - SET_FIRST_IPV6_LENGTH;
        sip_take(&sip, top_bits(high, length));
        sip_take(&sip, top_bits(low, length - min_u32(length, 64)));
        last = 17ULL << 56 | length;
    }
    return set_hash_finish(sip, last, SET_ITSELF);
}

// `sets` has a bit for each of the program's sets to search.
DEVICE_CALL bool sets_have_address(const struct program *program, u32 sets, bool is_ipv6, u64 high,
                                   u64 low) {
    ROLLED
    for (; sets; sets &= sets - 1) {
        const struct set_head *head = program->sets[lowest_bit(sets)];
        if (!head)
            continue;
        u64 table = dev_load_u64(&head->slots);
        ROLLED
        for (u32 word = is_ipv6; word < (is_ipv6 ? (u32)SET_LENGTH_WORDS : 1); word++) {
            ROLLED
            for (u64 bits = dev_load_u64(&head->lengths[word]); bits; bits &= bits - 1)
                if (set_has_hash(table, set_hash_prefix(head->secret, high, low,
                                                        64 * word + lowest_bit(bits))))
                    return true;
        }
    }
    return false;
}
