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

// One thread has no other to wait for, or to combine its value with.
#define thread_index() 0U
#define block_size() 1U
#define block_sync() ((void)0)
#define block_any(holds) ((bool)(holds))
#define tile_sync(tile) ((void)(tile))
#define tile_sum(tile, value) ((void)(tile), (u32)(value))
#define tile_min(tile, value) ((void)(tile), (u32)(value))

DEVICE struct tile tile_of_width(u32 width) {
    return (struct tile){.width = width, .mask = 1, .count = 1};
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

DEVICE u64 posix_clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (u64)now.tv_sec * 1000000000 + (u64)now.tv_nsec;
}

#define clock_wall_ns() posix_clock_ns(CLOCK_REALTIME)
#define clock_steady_ns() posix_clock_ns(CLOCK_MONOTONIC)
#define clock_tai_ns() posix_clock_ns(CLOCK_TAI)

DEVICE u32 lowest_bit(u64 bits) {
    return (u32)__builtin_ctzll(bits);
}
