// On a CPU, vector instructions probe the wide windows of many positions at once, which leaves few
// positions for literals.h to examine. A GPU spreads the positions over its threads instead.
#pragma once

#include "kernels/util/text.h"
#include "kernels/util/window_hash.h"

struct sieve {
    u32 end;  // the end of the positions probed so far
    u32 hits; // a bit for each of the SIEVE_WORDS words before `end`
};

#ifdef __CUDACC__

DEVICE bool sieve_passes(struct sieve *, const u64 *, u32, struct text, u32, u32) {
    return true;
}

#else

enum { SIEVE_WORDS = 32, SIEVE_BYTES = SIEVE_WORDS * sizeof(u32) };

// There are three loops, so that the compiler can vectorise the first and the last.
VECTORISED static u32 sieve_probe(const u64 *filter, u32 filter_words, struct text text, u32 at) {
    u32 words[1 + SIEVE_WORDS];
    u32 slots[SIEVE_WORDS], keys[SIEVE_WORDS], widest_keys[SIEVE_WORDS];
    u32 lows[SIEVE_WORDS], highs[SIEVE_WORDS];
    bytes_load_words(words, 1 + SIEVE_WORDS, text.bytes, text.length, (int)(at - sizeof(u32)));
    for (u32 i = 0; i < SIEVE_WORDS; i++) {
        struct window_hash hash = window_hash_of_words(words[i], words[i + 1], WIDE_WINDOW);
        slots[i] = literal_slot(hash.word, filter_words);
        keys[i] = hash.key;
        widest_keys[i] = window_hash_of_words(words[i], words[i + 1], WIDEST_WINDOW).key;
    }
    for (u32 i = 0; i < SIEVE_WORDS; i++) {
        lows[i] = filter[slots[i]];
        highs[i] = filter[slots[i]] >> 32;
    }
    u32 hits = 0;
    for (u32 i = 0; i < SIEVE_WORDS; i++)
        hits |= (literal_halves_have(lows[i], highs[i], keys[i]) |
                 literal_halves_have(lows[i], highs[i], widest_keys[i]))
                << i;
    return hits;
}

// Whether a wide window that ends in [at, at + count) may belong to a literal. Successive calls
// must pass consecutive ranges of equal length, starting at the sieve's initial `end`.
DEVICE bool sieve_passes(struct sieve *sieve, const u64 *filter, u32 filter_words, struct text text,
                         u32 at, u32 count) {
    if (at == sieve->end) {
        sieve->hits = sieve_probe(filter, filter_words, text, at);
        sieve->end += SIEVE_BYTES;
    }
    return sieve->hits >> (at + SIEVE_BYTES - sieve->end) / sizeof(u32) &
           ((1U << count / sizeof(u32)) - 1);
}

#endif
