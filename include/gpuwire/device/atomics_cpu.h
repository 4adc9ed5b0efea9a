// The C implementation of atomics.h. atomics_gpu.h describes each function.
#pragma once

#define GW_ORDER_relaxed __ATOMIC_RELAXED
#define GW_ORDER_acquire __ATOMIC_ACQUIRE
#define GW_ORDER_release __ATOMIC_RELEASE

// C11's fences order memory only among CPUs. A NIC is outside Arm's inner shareable domain, and on
// RISC-V its accesses may count as I/O. A release also covers loads, as of a buffer that is
// reposted.
#ifdef __aarch64__
#define GW_SYS_FENCE_acquire() __asm__ volatile("dmb oshld" ::: "memory")
#define GW_SYS_FENCE_release() __asm__ volatile("dmb osh" ::: "memory")
#elif defined(__riscv)
#define GW_SYS_FENCE_acquire() __asm__ volatile("fence ir, iorw" ::: "memory")
#define GW_SYS_FENCE_release() __asm__ volatile("fence iorw, ow" ::: "memory")
#endif

// The scope is "sys" or "gpu", as in PTX.
#ifdef GW_SYS_FENCE_acquire
#define GW_FENCE(side, scope)                       \
    do {                                            \
        if ((scope)[0] == 's')                      \
            GW_SYS_FENCE_##side();                  \
        else                                        \
            __atomic_thread_fence(GW_ORDER_##side); \
    } while (0)
#else
#define GW_FENCE(side, scope) __atomic_thread_fence(GW_ORDER_##side)
#endif

#define GW_DEFINE_LOAD(name, type, order, scope)        \
    GW_DEVICE gw_##type name(const gw_##type *word) {   \
        return __atomic_load_n(word, GW_ORDER_##order); \
    }

#define GW_DEFINE_STORE(name, type, scope)                  \
    GW_DEVICE void name(gw_##type *word, gw_##type value) { \
        __atomic_store_n(word, value, __ATOMIC_RELAXED);    \
    }

#define GW_DEFINE_CAS(name, type)                                                           \
    GW_DEVICE bool name(gw_##type *word, gw_##type expected, gw_##type value) {             \
        return __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_ACQ_REL, \
                                           __ATOMIC_RELAXED);                               \
    }

// The register may be mapped write-combining, which only a store fence orders and flushes.
GW_DEVICE void gw_mmio_fence(void) {
#ifdef __x86_64__
    __asm__ volatile("sfence" ::: "memory");
#elif defined(__aarch64__)
    __asm__ volatile("dsb st" ::: "memory");
#elif defined(__riscv)
    __asm__ volatile("fence ow, ow" ::: "memory");
#else
    __sync_synchronize();
#endif
}

GW_DEVICE void gw_sys_ring_doorbell(gw_u64 *doorbell, gw_u64 value) {
    gw_mmio_fence();
    *(volatile gw_u64 *)doorbell = value;
    gw_mmio_fence();
}

GW_DEFINE_LOAD(gw_sys_load_u64, u64, relaxed, "sys")

GW_DEVICE struct gw_vec16 gw_sys_load_vec16(const void *address) {
    struct gw_vec16 vec16;
    memcpy(&vec16, address, sizeof vec16);
    return vec16;
}

GW_DEVICE void gw_sys_store_vec16(void *address, struct gw_vec16 vec16) {
    memcpy(address, &vec16, sizeof vec16);
}

GW_DEVICE void gw_sys_store_two(void *first_address, struct gw_vec16 first, void *second_address,
                                struct gw_vec16 second) {
    gw_sys_store_vec16(first_address, first);
    gw_sys_store_vec16(second_address, second);
}

GW_DEVICE gw_u64 gw_sys_load_u64_if(bool wanted, const gw_u64 *word) {
    return wanted ? gw_sys_load_u64(word) : 0;
}

GW_DEVICE struct gw_vec16 gw_sys_load_vec16_if(bool wanted, const void *address) {
    return (struct gw_vec16){.low = gw_sys_load_u64_if(wanted, (const gw_u64 *)address),
                             .high = gw_sys_load_u64_if(wanted, (const gw_u64 *)address + 1)};
}

GW_DEVICE void gw_sys_store_pair(struct gw_vec16 *pair, struct gw_vec16 vec16) {
    __atomic_store_n(&pair->low, vec16.low, __ATOMIC_RELAXED);
    __atomic_store_n(&pair->high, vec16.high, __ATOMIC_RELAXED);
}

GW_DEVICE bool gw_dev_try_lock(gw_u32 *locks, gw_u32 bit) {
    return !(__atomic_fetch_or(locks, 1U << bit, __ATOMIC_ACQUIRE) & 1U << bit);
}

GW_DEVICE void gw_dev_unlock(gw_u32 *locks, gw_u32 bit) {
    __atomic_fetch_and(locks, ~(1U << bit), __ATOMIC_RELEASE);
}

GW_DEVICE void gw_dev_prefetch(const void *address) {
    __builtin_prefetch(address);
}

GW_DEVICE void gw_dev_prefetch_to_l1(const gw_u8 *bytes, gw_u32 count) {
    for (gw_u32 at = 0; at < count; at += 64)
        __builtin_prefetch(bytes + at);
}

GW_DEVICE struct gw_vec16 gw_dev_load_vec16(const gw_u64 *words) {
    return (struct gw_vec16){.low = gw_sys_load_u64(words), .high = gw_sys_load_u64(words + 1)};
}

GW_DEVICE gw_u32 gw_dev_atomic_add(gw_u32 *word, gw_u32 amount) {
    return __atomic_fetch_add(word, amount, __ATOMIC_RELAXED);
}

GW_DEVICE gw_u64 gw_dev_atomic_add_u64(gw_u64 *word, gw_u64 amount) {
    return __atomic_fetch_add(word, amount, __ATOMIC_RELAXED);
}
