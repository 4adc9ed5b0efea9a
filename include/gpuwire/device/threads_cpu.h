// The C implementation of threads.h. threads_gpu.h describes each function.
#pragma once

#include <sched.h>
#include <string.h>
#include <time.h>

#include "gpuwire/device/groups_cpu.h"

#define GW_UNROLLED _Pragma("GCC unroll 16")
#define GW_ROLLED

// For a function that gains from wider vectors, where the CPU has them. Clang 14 gives the clones
// of a static function a global name.
#if defined(__x86_64__) && !defined(__clang__)
#define GW_VECTORISED __attribute__((target_clones("avx2", "default"), unused))
#else
#define GW_VECTORISED __attribute__((unused))
#endif

GW_DEVICE gw_u32 gw_block_atomic_add(gw_u32 *next, gw_u32 amount) {
    *next += amount;
    return *next - amount;
}

GW_DEVICE void gw_block_atomic_min(gw_u32 *least, gw_u32 value) {
    *least = gw_min_u32(*least, value);
}

GW_DEVICE void gw_block_atomic_max(gw_u32 *most, gw_u32 value) {
    *most = gw_max_u32(*most, value);
}

GW_DEVICE void gw_block_atomic_or(gw_u32 *word, gw_u32 bits) {
    *word |= bits;
}

GW_DEVICE gw_u32 gw_block_atomic_exchange(gw_u32 *word, gw_u32 value) {
    gw_u32 before = *word;
    *word = value;
    return before;
}

GW_DEVICE void gw_counter_add(gw_u64 *counter, gw_u32 amount) {
    *counter += amount;
}

GW_DEVICE void gw_counter_add_alone(gw_u64 *counter, gw_u32 amount) {
    *counter += amount;
}

GW_DEVICE gw_u64 gw_counter_read(const gw_u64 *counter) {
    return *counter;
}

GW_DEVICE gw_u64 gw_posix_clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (gw_u64)now.tv_sec * 1000000000 + (gw_u64)now.tv_nsec;
}

#define gw_clock_wall_ns() gw_posix_clock_ns(CLOCK_REALTIME)
#define gw_clock_steady_ns() gw_posix_clock_ns(CLOCK_MONOTONIC)
#define gw_clock_tai_ns() gw_posix_clock_ns(CLOCK_TAI)

GW_DEVICE gw_u32 gw_bit_count(gw_u32 bits) {
    return (gw_u32)__builtin_popcount(bits);
}

GW_DEVICE gw_u32 gw_highest_bit(gw_u32 bits) {
    return 31 - (gw_u32)__builtin_clz(bits);
}

GW_DEVICE gw_u32 gw_lowest_bit(gw_u64 bits) {
    return (gw_u32)__builtin_ctzll(bits);
}
