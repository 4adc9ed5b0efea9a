// The ones'-complement sum of RFC 1071, as a big-endian number of 16 bits.
#pragma once

#include "gpuwire/device/atomics.h"
#include "lib/short_names.h"

DEVICE u32 sum_fold(u64 sum) {
    u32 half = (sum + (sum >> 32 | sum << 32)) >> 32; // the low halves carry into the high ones
    return (half + (half >> 16 | half << 16)) >> 16;
}

DEVICE u32 sum_swap(u32 sum) {
    return (sum >> 8 | sum << 8) & 0xffff;
}

// Of its little-endian words, and not yet folded.
DEVICE u64 sum_vec16(struct vec16 vec16) {
    return (u64)(u32)vec16.low + (vec16.low >> 32) + (u32)vec16.high + (vec16.high >> 32);
}

// For an even number of header bytes, on one thread.
DEVICE u32 sum_header(const u8 *bytes, u32 length) {
    u32 sum = 0;
    ROLLED
    for (u32 i = 0; i < length; i += 2)
        sum += (u32)bytes[i] << 8 | bytes[i + 1];
    return sum_fold(sum);
}

#ifdef __CUDACC__

// Clears so many bits at each end of a word. A count may be negative, or exceed the word's bits.
DEVICE u32 sum_masked_word(u32 word, int below, int above) {
    return word & __funnelshift_lc(0, ~0U, max(below, 0)) & __funnelshift_rc(~0U, 0, max(above, 0));
}

// For a thread's share of many whole vec16s. It starts several loads before it waits for the first.
DEVICE_CALL u64 sum_vectors(const uint4 *vectors, u32 first, u32 count, u32 stride) {
    enum { LOADS = 6 };
    u64 sum = 0;
    ROLLED
    for (; first < count; first += LOADS * stride) {
        uint4 loaded[LOADS];
        UNROLLED
        for (u32 load = 0, i = first; load < LOADS; load++, i += stride)
            loaded[load] = vectors[min_u32(i, count - 1)];
        UNROLLED
        for (u32 load = 0, i = first; load < LOADS; load++, i += stride) {
            uint4 words = loaded[load];
            sum += i < count ? (u64)words.x + words.y + words.z + words.w : 0;
        }
    }
    return sum;
}

// The threads read neighbouring aligned vec16s, which staging always copies whole, and mask off
// what lies outside. Starting at an odd address swaps the sum's bytes (RFC 1071 section 2B).
DEVICE u32 sum_bytes(struct tile tile, const u8 *bytes, u32 length) {
    enum { LONG_BYTES = 256 };
    u32 begin = (u64)bytes % sizeof(uint4);
    u32 end = begin + length;
    u32 inner = length > LONG_BYTES * tile.width ? end / sizeof(uint4) - 1 : 0;
    u64 sum = 0;
    if (inner)
        sum = sum_vectors((const uint4 *)(bytes - begin) + 1, tile.lane, inner, tile.width);
    for (u32 i = tile.lane; (i + inner) * sizeof(uint4) < end; i += tile.width) {
        u32 at = i ? (i + inner) * sizeof(uint4) : 0;
        uint4 words = *(const uint4 *)(bytes - begin + at);
        if (at < begin || at + sizeof(uint4) > end) {
            int below = 8 * (int)(begin - at);
            int above = 8 * (int)(at + sizeof(uint4) - end);
            words.x = sum_masked_word(words.x, below, above - 96);
            words.y = sum_masked_word(words.y, below - 32, above - 64);
            words.z = sum_masked_word(words.z, below - 64, above - 32);
            words.w = sum_masked_word(words.w, below - 96, above);
        }
        sum += (u64)words.x + words.y + words.z + words.w;
    }
    u32 total = sum_fold(tile_sum(tile, sum_fold(sum)));
    return begin % 2 ? total : sum_swap(total);
}

#else

typedef u32 sum_vector __attribute__((vector_size(32)));

// An element gains under 2^17 a round, and the longest frame takes 2^13 rounds: no overflow.
VECTORISED static u64 sum_vectors(const u8 *bytes, u32 count) {
    sum_vector sums = {0};
    for (u32 i = 0; i < count; i++) {
        sum_vector words;
        memcpy(&words, bytes + i * sizeof words, sizeof words);
        sums += (words & 0xffff) + (words >> 16);
    }
    u64 sum = 0;
    for (u32 i = 0; i < sizeof sums / sizeof sums[0]; i++)
        sum += sums[i];
    return sum;
}

DEVICE u32 sum_bytes(struct tile tile, const u8 *bytes, u32 length) {
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "words are summed little-endian");
    (void)tile;
    u32 at = length - length % sizeof(sum_vector);
    u64 sum = at ? sum_vectors(bytes, at / sizeof(sum_vector)) : 0;
    u64 word = 0;
    for (; at + sizeof word <= length; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        sum += (u32)word + (word >> 32);
    }
    if (length < sizeof word) {
        for (; at < length; at++)
            sum += (u32)bytes[at] << (at % 2 * 8);
    } else if (at < length) { // the last word overlaps those before it
        memcpy(&word, bytes + length - sizeof word, sizeof word);
        word >>= 8 * (sizeof word - (length - at));
        sum += (u32)word + (word >> 32);
    }
    return sum_swap(sum_fold(sum));
}

#endif
