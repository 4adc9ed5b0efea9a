// A hash set of host names. Names hash from their last byte backwards, so one pass over a name
// yields the hash of each of its parent domains, and a look-up costs one probe a label.
#pragma once

#include "kernels/search/host_sets.h"
#include "kernels/search/patterns.h"
#include "kernels/util/ipv6_text.h"

// What a slot says of a name. Among the slots that say anything, the longest suffix decides.
enum name_status { NAME_UNMARKED, NAME_EXEMPT, NAME_LISTED };

// The set uses open addressing. Its size is a power of two, and it is at most half full. A Bloom
// filter of u32 follows the slots. It is a twenty-fourth of their size, so it stays in a cache
// where they do not, and most names that are absent never reach them.
struct name_slot {
    u32 hash;
    u32 name; // offset of its bytes; 0 in an empty slot
    u16 length;
    u8 itself, below; // an enum name_status for the name, and one for its subdomains
};

// In the count of a table of slots: a u64 precedes the slots, with a bit for each of the program's
// sets that matches too.
#define NAME_SET_HAS_SETS 0x80000000U

#define NAME_HASH_START 0x811c9dc5U

DEVICE u32 name_hash_step(u32 hash, u8 byte) {
    return fnv_step(hash, byte_lower(byte));
}

DEVICE u32 name_filter_words(u32 slots) {
    return max_u32(slots / 8, 1);
}

DEVICE u32 name_filter_word(u32 slots, u32 hash) {
    return (u64)(hash * 0x9e3779b1U) * name_filter_words(slots) >> 32;
}

DEVICE u32 name_filter_bits(u32 hash) {
    u32 mixed = hash * 0xc2b2ae35U;
    return 1U << (mixed >> 27) | 1U << (mixed >> 22) % 32 | 1U << (mixed >> 17) % 32;
}

// The slot that holds the name, or the empty one where it belongs.
DEVICE u32 name_set_find(const struct program *program, const struct name_slot *slots, u32 count,
                         u32 hash, struct text name) {
    ROLLED
    for (u32 i = (hash ^ hash >> 15) & (count - 1);; i = (i + 1) & (count - 1)) {
        struct name_slot slot = slots[i];
        if (!slot.name ||
            (slot.hash == hash &&
             text_equal_nocase(text_of(PROGRAM_AT(program, u8, slot.name), slot.length), name)))
            return i;
    }
}

DEVICE_CALL bool name_set_contains(const struct program *program, struct table set,
                                   struct text name) {
    u8 plain[IPV6_PLAIN_BYTES];
    if (text_find(name, ':') < name.length && ipv6_spell_plainly(name, plain))
        name = text_of(plain, sizeof plain);
    const struct name_slot *slots = PROGRAM_AT(program, struct name_slot, set.offset);
    u32 count = set.count & ~NAME_SET_HAS_SETS;
    const u32 *filter = (const u32 *)(slots + count);
    u32 hash = NAME_HASH_START;
    u32 status = NAME_UNMARKED;
    u8 byte = name.length ? name.bytes[name.length - 1] : 0;
    ROLLED
    for (u32 start = name.length; start-- > 0;) {
        hash = name_hash_step(hash, byte);
        byte = start ? name.bytes[start - 1] : '.';
        if (byte != '.' || name_filter_bits(hash) & ~filter[name_filter_word(count, hash)])
            continue;
        u32 slot = name_set_find(program, slots, count, hash, text_from(name, start));
        u32 own = start ? slots[slot].below : slots[slot].itself;
        status = own ? own : status;
    }
    return status == NAME_LISTED ||
           (count != set.count && sets_have_host(program, ((const u64 *)slots)[-1], name));
}

// A host without its port, blanks, final dot or the brackets of an IPv6 address.
DEVICE struct text name_of_host(struct text host) {
    host = text_trim(host);
    if (host.length && host.bytes[0] == '[') {
        host = text_from(host, 1);
        return text_before(host, text_find(host, ']'));
    }
    u32 colon = text_find(host, ':');
    u8 plain[IPV6_PLAIN_BYTES];
    if (colon < host.length && ipv6_spell_plainly(host, plain))
        return host;
    host = text_trim(text_before(host, colon));
    if (host.length && host.bytes[host.length - 1] == '.')
        host.length--;
    return host;
}
