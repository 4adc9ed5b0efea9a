// The C implementation of atomics.h. atomics_gpu.h describes each function.
#pragma once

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
