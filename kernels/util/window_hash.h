// How a window of a literal's bytes leads to bits of a Bloom filter; see literals.h.
#pragma once

#include "gpuwire/device/types.h"

enum { WIDE_WINDOW = 5, WIDEST_WINDOW = 8 };

struct window_hash {
    u32 word; // chooses a word of the filter
    u32 key;  // chooses the bits in that word, and the bucket
};

DEVICE u32 literal_mix(u32 value) {
    u64 product = (u64)value * 0x9e3779b1U;
    return (u32)product ^ (u32)(product >> 32);
}

// For the last `width` of eight bytes, the first of which is lowest. The bit that tells a letter's
// case is set in each, so one hash serves `nocase` too. The two wide windows that end at a position
// share their word of the filter, which spares a load.
DEVICE struct window_hash window_hash_of_words(u32 early, u32 late, u32 width) {
    early |= 0x20202020;
    late |= 0x20202020;
    u32 word = literal_mix(width < WIDE_WINDOW ? late >> (32 - 8 * width)
                                               : late + (early >> 24) * 0x85ebca6bU);
    u32 key = (width == WIDEST_WINDOW ? word ^ early : word) * 0xc2b2ae35U;
    return (struct window_hash){.word = word, .key = key};
}

DEVICE struct window_hash window_hash_of(u64 bytes, u32 width) {
    return window_hash_of_words((u32)bytes, bytes >> 32, width);
}

DEVICE u32 literal_slot(u32 hash, u32 slots) {
    return (u64)hash * slots >> 32;
}

// Two bits in each half of a word, from the key's top bits, which depend on the whole window.
DEVICE u64 literal_filter_bits(u32 key) {
    return (u64)(1U << (key >> 27) | 1U << (key >> 22) % 32) << 32 |
           (1U << (key >> 17) % 32 | 1U << (key >> 12) % 32);
}

// 1 if the word with these halves has all of the key's bits.
DEVICE u32 literal_halves_have(u32 low, u32 high, u32 key) {
    return high >> (key >> 27) & high >> (key >> 22) % 32 & low >> (key >> 17) % 32 &
           low >> (key >> 12) % 32 & 1;
}

DEVICE u32 literal_filter_has(u64 word, u32 key) {
    return literal_halves_have((u32)word, word >> 32, key);
}
