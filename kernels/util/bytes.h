// What one thread does with runs of bytes, in the way that suits its device.
#pragma once

#include "gpuwire/device/atomics.h"
#include "lib/short_names.h"

typedef u64 __attribute__((may_alias)) any_u64;

DEVICE void bytes_copy(void *to, const void *from, u32 count) {
    memcpy(to, from, count);
}

DEVICE void bytes_clear(void *bytes, u32 count) {
    memset(bytes, 0, count);
}

// For a small record of whole u64. Compilers clear one with narrow stores, or with `rep stos`.
DEVICE void bytes_clear_words(void *record, u32 count) {
    UNROLLED
    for (u32 i = 0; i < count / sizeof(u64); i++)
        ((any_u64 *)record)[i] = 0;
}

// These two convert 16 bytes of any type, whose address must be a multiple of eight.
DEVICE struct vec16 vec16_pack(const u8 *bytes) {
    const any_u64 *words = (const any_u64 *)bytes;
    return (struct vec16){.low = words[0], .high = words[1]};
}

DEVICE void vec16_unpack(u8 *bytes, struct vec16 vec16) {
    ((any_u64 *)bytes)[0] = vec16.low;
    ((any_u64 *)bytes)[1] = vec16.high;
}

// Loads 16 bytes of any type, whose address must be a multiple of 16.
DEVICE struct vec16 vec16_copy_of(const void *bytes) {
    struct vec16 vec16;
    bytes_copy(&vec16, __builtin_assume_aligned(bytes, VEC16_BYTES), VEC16_BYTES);
    return vec16;
}

// For a small record of whole u64.
DEVICE void bytes_copy_words(void *to, const void *from, u32 count) {
    UNROLLED
    for (u32 i = 0; i < count / sizeof(u64); i++)
        ((any_u64 *)to)[i] = ((const any_u64 *)from)[i];
}

#ifdef __CUDACC__

// The top bit of each byte that is zero.
DEVICE u32 word_zero_bytes(u32 word) {
    return ~(((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) & 0x80808080;
}

// A bit for each of the eight bytes that is zero.
DEVICE u32 words_zero_bits(u32 low, u32 high) {
    return __dp4a(word_zero_bytes(low), 0x08040201U,
                  __dp4a(word_zero_bytes(high), 0x80402010U, 0U)) >>
           7;
}

// Returns `length` where the byte is absent. Each dependent load costs some 30 cycles, so the
// search takes whole vec16s: those that the bytes touch must be readable.
DEVICE_CALL u32 bytes_find(const u8 *bytes, u32 length, u8 wanted) {
    u32 pattern = wanted * 0x01010101U;
    u32 skew = (u64)bytes % VEC16_BYTES;
    const uint4 *vectors = (const uint4 *)(bytes - skew);
    u32 within = ~0U << skew;
    ROLLED
    for (u32 at = 0; length && at < skew + length; at += VEC16_BYTES, within = ~0U) {
        uint4 words = *vectors++;
        u32 found = (words_zero_bits(words.x ^ pattern, words.y ^ pattern) |
                     words_zero_bits(words.z ^ pattern, words.w ^ pattern) << 8) &
                    within;
        if (found)
            return min_u32(at + __ffs((int)found) - 1 - skew, length);
    }
    return length;
}

// Loads `count` words from offset `first` of `length` bytes at any address. Bytes outside that
// range are undefined. `count` must be a constant, and `length` must not be 0.
DEVICE void bytes_load_words(u32 *words, u32 count, const u8 *bytes, u32 length, int first) {
    int skew = (int)((u64)bytes % sizeof(u32));
    const u32 *aligned = (const u32 *)(bytes - skew);
    u32 last = (skew + length - 1) / sizeof(u32);
    u32 index = (skew + first) >> 2;
    u32 low = aligned[min_u32(index, last)];
    UNROLLED
    for (u32 i = 0; i < count; i++) {
        u32 high = aligned[min_u32(index + i + 1, last)];
        words[i] = __funnelshift_r(low, high, 8 * (skew + first));
        low = high;
    }
}

// The eight bytes before `end`, at any address. The four bytes before those must be readable too.
DEVICE u64 bytes_load_before(const u8 *end) {
    u32 spare = -(u32)(u64)end % sizeof(u32);
    const u32 *words = (const u32 *)(end + spare) - 3;
    return (u64)__funnelshift_l(words[1], words[2], 8 * spare) << 32 |
           __funnelshift_l(words[0], words[1], 8 * spare);
}

// Every lane of a warp calls it, before they parse bytes whose cache misses would each wait for the
// one before.
DEVICE void bytes_prefetch_together(const u8 *bytes, u32 length) {
    enum { SECTOR_BYTES = 32 };
    if (length > 2 * SECTOR_BYTES && __isGlobal(bytes))
        dev_prefetch_to_l1(bytes + min_u32(lane_index() * SECTOR_BYTES, length - 1), 1);
}

// For a word of a large table in global memory, which is not to push the stacks out of L1.
DEVICE u64 word_load_once(const u64 *word) {
    u64 value;
    asm("ld.global.L1::evict_first.u64 %0, [%1];" : "=l"(value) : "l"(word));
    return value;
}

// Frames stream through L2, and are not to push the tables and the flows out of it.
DEVICE u64 policy_evict_first(void) {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

// sys_load_vec16_if, for a part of a frame.
DEVICE struct vec16 frame_load_vec16_if(bool wanted, const struct vec16 *source) {
    struct vec16 vec16 = {0};
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0;"
                 "@p ld.relaxed.sys.global.L2::cache_hint.v2.u64 {%0, %1}, [%2], %4; }"
                 : "+l"(vec16.low), "+l"(vec16.high)
                 : "l"(source), "r"((u32)wanted), "l"(policy_evict_first()));
    return vec16;
}

// The target must be in global memory.
DEVICE void frame_store_vec16(struct vec16 *target, struct vec16 vec16) {
    asm volatile("st.global.L2::cache_hint.v2.u64 [%0], {%1, %2}, %3;" ::"l"(target),
                 "l"(vec16.low), "l"(vec16.high), "l"(policy_evict_first())
                 : "memory");
}

// Copies between addresses of any alignment, where memcpy would go byte by byte. The source may
// overlap the target if it starts later.
DEVICE_CALL void bytes_copy_run(u8 *to, const u8 *from, u32 count) {
    enum { WORDS = VEC16_BYTES / sizeof(u32) };
    ROLLED
    for (u32 at = 0; at < count;) {
        u32 words[WORDS];
        bytes_load_words(words, WORDS, from, count, (int)at);
        u32 step = min_u32(count - at, VEC16_BYTES - (u64)(to + at) % sizeof(u32));
        if (step == VEC16_BYTES) {
            UNROLLED
            for (u32 i = 0; i < WORDS; i++)
                ((u32 *)(to + at))[i] = words[i];
        } else {
            UNROLLED
            for (u32 i = 0; i < VEC16_BYTES; i++)
                if (i < step)
                    to[at + i] = words[i / sizeof(u32)] >> 8 * (i % sizeof(u32));
        }
        at += step;
    }
}

// Writes one run of bytes and then another to whole, aligned pairs of vec16s, whose remainder is
// undefined. The first run may overlap the target if it starts no earlier.
DEVICE void bytes_join(u8 *to, const u8 *first, u32 first_count, const u8 *second,
                       u32 second_count) {
    enum { VECTORS = 2, WORDS = VECTORS * VEC16_BYTES / sizeof(u32) };
    ROLLED
    for (u32 at = 0; at < first_count + second_count; at += VECTORS * VEC16_BYTES) {
        u32 early[WORDS] = {0}, words[WORDS] = {0};
        int seam = (int)(first_count - at);
        if (seam > 0)
            bytes_load_words(early, WORDS, first, first_count, (int)at);
        if (second_count)
            bytes_load_words(words, WORDS, second, second_count, -seam);
        UNROLLED
        for (u32 i = 0; i < WORDS; i++) {
            u32 late = __funnelshift_lc(0, ~0U, max(8 * (seam - 4 * (int)i), 0));
            words[i] = (words[i] & late) | (early[i] & ~late);
        }
        UNROLLED
        for (u32 i = 0; i < VECTORS; i++)
            ((uint4 *)(to + at))[i] =
                make_uint4(words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]);
    }
}

#else

DEVICE u32 bytes_find(const u8 *bytes, u32 length, u8 wanted) {
    const u8 *found = memchr(bytes, wanted, length);
    return found ? (u32)(found - bytes) : length;
}

DEVICE void bytes_load_words(u32 *words, u32 count, const u8 *bytes, u32 length, int first) {
    int size = (int)(count * sizeof *words);
    if (first >= 0 && first + size <= (int)length) {
        memcpy(words, bytes + first, size);
        return;
    }
    int begin = first > 0 ? first : 0;
    int end = first + size < (int)length ? first + size : (int)length;
    memset(words, 0, size);
    if (begin < end)
        memcpy((u8 *)words + (begin - first), bytes + begin, end - begin);
}

DEVICE u64 bytes_load_before(const u8 *end) {
    u64 word;
    memcpy(&word, end - sizeof word, sizeof word);
    return word;
}

#define bytes_prefetch_together(bytes, length) ((void)(bytes))

DEVICE u64 word_load_once(const u64 *word) {
    return *word;
}

#define frame_load_vec16_if sys_load_vec16_if
#define frame_store_vec16 sys_store_vec16

DEVICE void bytes_copy_run(u8 *to, const u8 *from, u32 count) {
    memmove(to, from, count);
}

DEVICE void bytes_join(u8 *to, const u8 *first, u32 first_count, const u8 *second,
                       u32 second_count) {
    if (first_count)
        memmove(to, first, first_count);
    memcpy(to + first_count, second, second_count);
}

#endif
