// Rules out most positions of a text by two bits of a small filter, which leaves few for literals.h
// to probe. The filter is in a GPU's shared memory, or in a CPU's nearest caches.
#pragma once

#include "kernels/util/text.h"
#include "kernels/util/window_hash.h"

// Bits for the last four bytes of each window of a program's literals; see window_suffix_word.
struct suffix_filter {
    SHARED(const u32) words; // NULL if there is none, and then every position passes
    u32 count;               // a power of two
};

// Its lowest bit says whether a window may end with these four bytes.
DEVICE u32 sieve_test(const u32 *words, u32 count, u32 late) {
    u64 product = window_suffix_product(late);
    u32 word = words[window_suffix_word(product, count)];
    return word_shift_right(word, (u32)product) & word_shift_right(word, product >> 32);
}

#if WARP_LANES > 1

// Lanes take neighbouring pieces of this size. A payload of 1,460 bytes then keeps 29 of them busy,
// and an odd number of words spreads them over the banks of shared memory.
enum { SIEVE_WORDS = 13, SIEVE_BYTES = SIEVE_WORDS * sizeof(u32) };

// Returns a bit for each byte, which is clear if no window ends with that byte. The text must be
// aligned, and have room for SIEVE_BYTES and for a word before them.
DEVICE u64 sieve_probe(struct suffix_filter suffixes, u32 stride, struct text text) {
    (void)stride;
    const u32 *bits = suffixes.words;
    const u32 *words = (const u32 *)text.bytes - 1;
    u32 halves[2] = {0};
    UNROLLED
    for (u32 i = 0; i < SIEVE_BYTES; i++) {
        u32 early = window_fold_case(words[i / 4]);
        u32 late = window_fold_case(words[i / 4 + 1]);
        u32 suffix = i % 4 == 3 ? late : word_funnel(early, late, 8 * (i % 4 + 1));
        halves[i / 32] = word_funnel(halves[i / 32], sieve_test(bits, suffixes.count, suffix), 1);
    }
    return (u64)(halves[1] >> (64 - SIEVE_BYTES)) << 32 | halves[0];
}

#else

enum { SIEVE_BYTES = 64 };

DEVICE u64 sieve_probe(struct suffix_filter suffixes, u32 stride, struct text text) {
    u64 positions = 0;
    for (u32 i = stride - 1; i < text.length; i += stride) {
        u32 late = window_fold_case(bytes_load_before(text.bytes + i + 1) >> 32);
        positions |= (u64)(sieve_test(suffixes.words, suffixes.count, late) & 1) << i;
    }
    return positions;
}

#endif
