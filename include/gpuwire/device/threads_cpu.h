// The CPU's side of lanes.h, which describes these functions' use: one thread does everything.
#pragma once

#include <sched.h>
#include <string.h>
#include <time.h>

enum { BLOCK_THREADS = 1, TILE_MAX_WIDTH = 1, BATCH_SIZE = 64, TILE_LOADS = 1 };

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

DEVICE u32 block_prefix_sum(u32 *values, u32 count) {
    u32 total = 0;
    for (u32 i = 0; i < count; i++)
        values[i] = block_atomic_add(&total, values[i]);
    return total;
}

DEVICE u32 sys_acquire(const u32 *word) {
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

DEVICE void sys_release_fence(void) {
    __atomic_thread_fence(__ATOMIC_RELEASE);
}

DEVICE u32 sys_load(const u32 *word) {
    return __atomic_load_n(word, __ATOMIC_RELAXED);
}

DEVICE void sys_acquire_fence(void) {
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
}

DEVICE void dev_release_fence(void) {
    sys_release_fence();
}

// The register may be mapped write-combining, which only a store fence orders and flushes.
DEVICE void mmio_fence(void) {
#ifdef __x86_64__
    __asm__ volatile("sfence" ::: "memory");
#elif defined(__aarch64__)
    __asm__ volatile("dsb st" ::: "memory");
#else
    __sync_synchronize();
#endif
}

DEVICE void sys_ring_doorbell(u64 *doorbell, u64 value) {
    mmio_fence();
    *(volatile u64 *)doorbell = value;
    mmio_fence();
}

DEVICE void sys_store(u32 *word, u32 value) {
    __atomic_store_n(word, value, __ATOMIC_RELAXED);
}

DEVICE void sys_store_u64(u64 *word, u64 value) {
    __atomic_store_n(word, value, __ATOMIC_RELAXED);
}

DEVICE u64 sys_load_u64(const u64 *word) {
    return __atomic_load_n(word, __ATOMIC_RELAXED);
}

DEVICE struct vec16 sys_load_vec16(const void *address) {
    struct vec16 vec16;
    memcpy(&vec16, address, sizeof vec16);
    return vec16;
}

DEVICE void sys_store_vec16(void *address, struct vec16 vec16) {
    memcpy(address, &vec16, sizeof vec16);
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

DEVICE bool dev_try_lock(u32 *locks, u32 bit) {
    return !(__atomic_fetch_or(locks, 1U << bit, __ATOMIC_ACQUIRE) & 1U << bit);
}

DEVICE void dev_unlock(u32 *locks, u32 bit) {
    __atomic_fetch_and(locks, ~(1U << bit), __ATOMIC_RELEASE);
}

DEVICE void dev_prefetch(const void *address) {
    __builtin_prefetch(address);
}

DEVICE u32 dev_load(const u32 *word) {
    return sys_load(word);
}

DEVICE u64 dev_load_u64(const u64 *word) {
    return sys_load_u64(word);
}

DEVICE struct vec16 dev_load_vec16(const u64 *words) {
    return (struct vec16){dev_load_u64(words), dev_load_u64(words + 1)};
}

DEVICE u64 dev_acquire_u64(const u64 *word) {
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

DEVICE void dev_store(u32 *word, u32 value) {
    sys_store(word, value);
}

DEVICE void dev_store_u64(u64 *word, u64 value) {
    sys_store_u64(word, value);
}

DEVICE bool dev_cas_u64(u64 *word, u64 expected, u64 value) {
    return __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_ACQ_REL,
                                       __ATOMIC_RELAXED);
}

DEVICE bool dev_cas(u32 *word, u32 expected, u32 value) {
    return __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_ACQ_REL,
                                       __ATOMIC_RELAXED);
}

DEVICE u32 dev_atomic_add(u32 *word, u32 amount) {
    return __atomic_fetch_add(word, amount, __ATOMIC_RELAXED);
}

DEVICE u32 lowest_bit(u64 bits) {
    return (u32)__builtin_ctzll(bits);
}
