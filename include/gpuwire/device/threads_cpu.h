// The C implementation of threads.h, in which every group is a single thread.
#pragma once

#include <sched.h>
#include <string.h>
#include <time.h>

enum { TILE_MAX_WIDTH = 1, TILE_LOADS = 1 };

#define UNROLLED _Pragma("GCC unroll 16")
#define ROLLED

// For a function that gains from wider vectors, where the CPU has them. Clang 14 gives the clones
// of a static function a global name.
#if defined(__x86_64__) && !defined(__clang__)
#define VECTORISED __attribute__((target_clones("avx2", "default"), unused))
#else
#define VECTORISED __attribute__((unused))
#endif

DEVICE u32 thread_index(void) {
    return 0;
}

DEVICE u32 block_size(void) {
    return 1;
}

DEVICE void block_sync(void) {
}

DEVICE struct tile tile_of_width(u32 width) {
    return (struct tile){.width = width, .mask = 1, .count = 1};
}

DEVICE void tile_sync(struct tile tile) {
    (void)tile;
}

DEVICE u32 tile_sum(struct tile tile, u32 value) {
    (void)tile;
    return value;
}

DEVICE u32 tile_min(struct tile tile, u32 value) {
    (void)tile;
    return value;
}

DEVICE u32 block_atomic_add(u32 *next, u32 amount) {
    *next += amount;
    return *next - amount;
}

DEVICE void block_atomic_min(u32 *least, u32 value) {
    *least = min_u32(*least, value);
}

DEVICE void block_atomic_max(u32 *most, u32 value) {
    *most = max_u32(*most, value);
}

DEVICE void block_set_bit(u32 *bits, u32 bit) {
    bits[bit / 32] |= 1U << bit % 32;
}

DEVICE void counter_add(u64 *counter, u32 amount) {
    *counter += amount;
}

DEVICE u64 counter_read(const u64 *counter) {
    return *counter;
}

DEVICE u32 block_prefix_sum(u32 *values, u32 count, struct block_scratch *scratch) {
    (void)scratch;
    u32 total = 0;
    for (u32 i = 0; i < count; i++)
        values[i] = block_atomic_add(&total, values[i]);
    return total;
}

DEVICE u64 clock_wall_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (u64)now.tv_sec * 1000000000 + (u64)now.tv_nsec;
}

DEVICE u64 clock_steady_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (u64)now.tv_sec * 1000000000 + (u64)now.tv_nsec;
}

DEVICE bool block_any(bool holds) {
    return holds;
}

DEVICE u32 lowest_bit(u64 bits) {
    return (u32)__builtin_ctzll(bits);
}

DEVICE u64 clock_tai_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_TAI, &now);
    return (u64)now.tv_sec * 1000000000 + (u64)now.tv_nsec;
}
