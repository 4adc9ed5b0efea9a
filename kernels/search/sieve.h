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

// Returns a bit for each byte from `at` on, which is clear if no window ends with that byte. The
// text must be a packet's payload, since a few bytes before it may be read.
DEVICE u64 sieve_probe(struct suffix_filter suffixes, u32 stride, struct text text, u32 at) {
    (void)stride;
    const u32 *bits = suffixes.words;
    u32 words[1 + SIEVE_WORDS];
    u32 halves[2] = {0};
    bytes_load_words(words, 1 + SIEVE_WORDS, text.bytes, text.length, (int)(at - sizeof(u32)));
    UNROLLED
    for (u32 i = 0; i < SIEVE_BYTES; i++) {
        u64 pair = (u64)window_fold_case(words[i / 4 + 1]) << 32 | window_fold_case(words[i / 4]);
        u32 found = sieve_test(bits, suffixes.count, pair >> 8 * (i % 4 + 1));
        halves[i / 32] = ((u64)found << 32 | halves[i / 32]) >> 1;
    }
    return (u64)(halves[1] >> (64 - SIEVE_BYTES)) << 32 | halves[0];
}

#else

enum { SIEVE_BYTES = 64 };

DEVICE u64 sieve_probe(struct suffix_filter suffixes, u32 stride, struct text text, u32 at) {
    u64 positions = 0;
    for (u32 i = stride - 1, end = min_u32(text.length - at, SIEVE_BYTES); i < end; i += stride) {
        u32 late = window_fold_case(bytes_load_before(text.bytes + at + i + 1) >> 32);
        positions |= (u64)(sieve_test(suffixes.words, suffixes.count, late) & 1) << i;
    }
    return positions;
}

#endif
