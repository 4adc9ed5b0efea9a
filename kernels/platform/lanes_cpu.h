// The CPU's side of lanes.h, which describes these functions' use: one lane does everything.
#pragma once

#include <sched.h>
#include <string.h>
#include <time.h>

enum { LANE_COUNT = 1, TEAM_MAX_WIDTH = 1, BATCH_SIZE = 64, TEAM_LOADS = 1 };

#define UNROLLED _Pragma("GCC unroll 16")
#define ROLLED

// For a function that gains from wider vectors, where the CPU has them. Clang 14 gives the clones
// of a static function a global name.
#if defined(__x86_64__) && !defined(__clang__)
#define VECTORISED __attribute__((target_clones("avx2", "default"), unused))
#else
#define VECTORISED __attribute__((unused))
#endif

DEVICE u32 lane_index(void) {
    return 0;
}

DEVICE void lanes_sync(void) {
}

DEVICE struct team team_of_width(u32 width) {
    return (struct team){.width = width, .mask = 1, .count = 1};
}

DEVICE void team_sync(struct team team) {
    (void)team;
}

DEVICE u32 team_sum(struct team team, u32 value) {
    (void)team;
    return value;
}

DEVICE u32 team_min(struct team team, u32 value) {
    (void)team;
    return value;
}

DEVICE u32 lanes_claim(u32 *next, u32 amount) {
    *next += amount;
    return *next - amount;
}

DEVICE void lanes_lower(u32 *least, u32 value) {
    *least = min_u32(*least, value);
}

DEVICE void lanes_raise(u32 *most, u32 value) {
    *most = max_u32(*most, value);
}

DEVICE void lanes_set_bit(u32 *bits, u32 bit) {
    bits[bit / 32] |= 1U << bit % 32;
}

DEVICE void lanes_count(u64 *counter, u32 amount) {
    *counter += amount;
}

DEVICE u64 lanes_read_count(const u64 *counter) {
    return *counter;
}

DEVICE u32 lanes_prefix_sum(u32 *values, u32 count) {
    u32 total = 0;
    for (u32 i = 0; i < count; i++)
        values[i] = lanes_claim(&total, values[i]);
    return total;
}

DEVICE u32 outside_acquire(const u32 *word) {
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

DEVICE void outside_release_fence(void) {
    __atomic_thread_fence(__ATOMIC_RELEASE);
}

DEVICE u32 outside_load(const u32 *word) {
    return __atomic_load_n(word, __ATOMIC_RELAXED);
}

DEVICE void outside_acquire_fence(void) {
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
}

DEVICE void device_release_fence(void) {
    outside_release_fence();
}

// The register may be mapped write-combining, which only a store fence orders and flushes.
DEVICE void device_store_fence(void) {
#ifdef __x86_64__
    __asm__ volatile("sfence" ::: "memory");
#elif defined(__aarch64__)
    __asm__ volatile("dsb st" ::: "memory");
#else
    __sync_synchronize();
#endif
}

DEVICE void outside_ring_doorbell(u64 *doorbell, u64 value) {
    device_store_fence();
    *(volatile u64 *)doorbell = value;
    device_store_fence();
}

DEVICE void outside_store(u32 *word, u32 value) {
    __atomic_store_n(word, value, __ATOMIC_RELAXED);
}

DEVICE void outside_store_u64(u64 *word, u64 value) {
    __atomic_store_n(word, value, __ATOMIC_RELAXED);
}

DEVICE u64 outside_load_u64(const u64 *word) {
    return __atomic_load_n(word, __ATOMIC_RELAXED);
}

DEVICE struct granule outside_load_granule(const void *address) {
    struct granule granule;
    memcpy(&granule, address, sizeof granule);
    return granule;
}

DEVICE void outside_store_granule(void *address, struct granule granule) {
    memcpy(address, &granule, sizeof granule);
}

DEVICE u64 lane_clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (u64)now.tv_sec * 1000000000 + (u64)now.tv_nsec;
}

DEVICE u64 lane_steady_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (u64)now.tv_sec * 1000000000 + (u64)now.tv_nsec;
}

DEVICE bool lanes_any(bool holds) {
    return holds;
}

DEVICE bool common_try_lock(u32 *locks, u32 bit) {
    return !(__atomic_fetch_or(locks, 1U << bit, __ATOMIC_ACQUIRE) & 1U << bit);
}

DEVICE void common_unlock(u32 *locks, u32 bit) {
    __atomic_fetch_and(locks, ~(1U << bit), __ATOMIC_RELEASE);
}

DEVICE void common_prefetch(const void *address) {
    __builtin_prefetch(address);
}

DEVICE u32 common_load(const u32 *word) {
    return outside_load(word);
}

DEVICE u64 common_load_u64(const u64 *word) {
    return outside_load_u64(word);
}

DEVICE struct granule common_load_granule(const u64 *words) {
    return (struct granule){common_load_u64(words), common_load_u64(words + 1)};
}

DEVICE u64 common_acquire_u64(const u64 *word) {
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

DEVICE void common_store(u32 *word, u32 value) {
    outside_store(word, value);
}

DEVICE void common_store_u64(u64 *word, u64 value) {
    outside_store_u64(word, value);
}

DEVICE bool common_replace(u64 *word, u64 expected, u64 value) {
    return __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_ACQ_REL,
                                       __ATOMIC_RELAXED);
}

DEVICE bool common_replace_u32(u32 *word, u32 expected, u32 value) {
    return __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_ACQ_REL,
                                       __ATOMIC_RELAXED);
}

DEVICE u32 common_add(u32 *word, u32 amount) {
    return __atomic_fetch_add(word, amount, __ATOMIC_RELAXED);
}

DEVICE u32 lowest_bit(u64 bits) {
    return (u32)__builtin_ctzll(bits);
}
