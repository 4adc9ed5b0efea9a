// How a window of a literal's bytes leads to bits of a Bloom filter; see literals.h.
#pragma once

#include "gpuwire/device/threads.h"
#include "lib/short_names.h"

enum { SUFFIX_BYTES = 4, WIDEST_WINDOW = 8, WINDOW_WIDTHS = 3 };

// Windows that end at the same position share their word of the filter, so one load serves all
// three widths. The last `suffix_bytes` choose that word.
struct window_class {
    u32 suffix_bytes;
    u32 stride;                     // between the positions that are probed: 1 or 4
    u32 used;                       // a bit for each width that some literal has
    u32 early_masks[WINDOW_WIDTHS]; // which of the four bytes before the last four a width covers
};

// The bit that tells a letter's case is set in each byte, so one hash serves `nocase` too.
DEVICE u32 window_fold_case(u32 bytes) {
    return bytes | 0x20202020;
}

DEVICE u32 literal_mix(u32 value) {
    u64 product = (u64)value * 0x9e3779b1U;
    return (u32)product ^ (u32)(product >> 32);
}

DEVICE u32 word_swap_halves(u32 word) {
    return word << 16 | word >> 16;
}

// Chooses a word of the filter, from a window's last four bytes, the first of which is lowest.
DEVICE u32 window_suffix_hash(u32 late, u32 suffix_bytes) {
    return literal_mix(late & ~0U << 8 * (SUFFIX_BYTES - suffix_bytes));
}

// Chooses the bits in that word, and the bucket. A product's low bytes have the most effect on it,
// so the bytes that the middle width covers are moved there.
DEVICE u32 window_key(u32 suffix_hash, u32 early, u32 early_mask) {
    return (suffix_hash ^ (word_swap_halves(early) & word_swap_halves(early_mask))) * 0xc2b2ae35U;
}

DEVICE u32 literal_slot(u32 hash, u32 slots) {
#ifdef __CUDACC__
    return __umulhi(hash, slots);
#else
    return (u64)hash * slots >> 32;
#endif
}

// Of a window's last four bytes. It gives their place in a suffix filter.
DEVICE u64 window_suffix_product(u32 late) {
    return (u64)late * 0x9e3779b1U;
}

DEVICE u32 window_suffix_word(u64 product, u32 words) {
    return (u32)product >> (32 - lowest_bit(words));
}

// Each half of the product chooses one bit in that word, so a GPU has both without an instruction.
DEVICE u32 window_suffix_bits(u64 product) {
    return 1U << product % 32 | 1U << (product >> 32) % 32;
}

// Two bits in each half of a word, from the key's top bits, which depend on the whole window.
DEVICE u64 literal_filter_bits(u32 key) {
    return (u64)(1U << (key >> 27) | 1U << (key >> 22) % 32) << 32 |
           (1U << (key >> 17) % 32 | 1U << (key >> 12) % 32);
}

// A GPU does this in one instruction, with no need to mask the count.
DEVICE u32 word_shift_right(u32 word, u32 count) {
#ifdef __CUDACC__
    return __funnelshift_r(word, 0, count);
#else
    return word >> count % 32;
#endif
}

// The word that starts so many bits into `low`, and goes on in `high`. Written as a shift of 64
// bits, nvcc would move the masks around it inside, and repeat them for each count.
DEVICE u32 word_funnel(u32 low, u32 high, u32 count) {
#ifdef __CUDACC__
    u32 word;
    asm("shf.r.clamp.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(low), "r"(high), "r"(count));
    return word;
#else
    return ((u64)high << 32 | low) >> count;
#endif
}

// 1 if the word has all of the key's bits.
DEVICE u32 literal_filter_has(u64 word, u32 key) {
    u32 low = (u32)word, high = word >> 32;
    return word_shift_right(high, key >> 27) & word_shift_right(high, key >> 22) &
           word_shift_right(low, key >> 17) & word_shift_right(low, key >> 12) & 1;
}
