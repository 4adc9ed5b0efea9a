// The CUDA implementation of atomics.h.
#pragma once

// Reads an index. After a barrier, every thread sees what its writer stored before it.
DEVICE u32 sys_acquire(const u32 *word) {
    u32 value;
    asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
    return value;
}

DEVICE u32 sys_load(const u32 *word) {
    u32 value;
    asm volatile("ld.relaxed.sys.u32 %0, [%1];" : "=r"(value) : "l"(word));
    return value;
}

// One-sided fences spare a release the emptying of L1, and an acquire the wait for stores.
#if __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 8)
#define FENCE(side, scope) asm volatile("fence." side "." scope ";" ::: "memory")
#else
#define FENCE(side, scope) asm volatile("fence.acq_rel." scope ";" ::: "memory")
#endif

// Gives the loads before it the effect of sys_acquire.
DEVICE void sys_acquire_fence(void) {
    FENCE("acquire", "sys");
}

// After a barrier, orders what every thread did before it ahead of this thread's next stores.
DEVICE void sys_release_fence(void) {
    FENCE("release", "sys");
}

// The same towards other workers and kernels of this device, which costs less.
DEVICE void dev_release_fence(void) {
    FENCE("release", "gpu");
}

// One store to a device's register, after all stores before it.
DEVICE void sys_ring_doorbell(u64 *doorbell, u64 value) {
    sys_release_fence();
    asm volatile("st.mmio.relaxed.sys.global.u64 [%0], %1;" ::"l"(doorbell), "l"(value) : "memory");
}

DEVICE void sys_store(u32 *word, u32 value) {
    asm volatile("st.relaxed.sys.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

DEVICE void sys_store_u64(u64 *word, u64 value) {
    asm volatile("st.relaxed.sys.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

DEVICE u64 sys_load_u64(const u64 *word) {
    return __ldcv(word);
}

DEVICE struct vec16 sys_load_vec16(const void *address) {
    ulonglong2 words = __ldcv((const ulonglong2 *)address);
    return {words.x, words.y};
}

DEVICE void sys_store_vec16(void *address, struct vec16 vec16) {
    *(ulonglong2 *)address = make_ulonglong2(vec16.low, vec16.high);
}

// From the device's memory to shared memory, past L1 and the registers. From host memory it would
// reach half the rate of loads.
DEVICE void async_copy_start(struct vec16 *target, const struct vec16 *source) {
    u32 near = __cvta_generic_to_shared(target);
    u64 far = __cvta_generic_to_global(source);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(near), "l"(far) : "memory");
}

// This thread's.
DEVICE void async_copy_wait(void) {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// Each bit of the word is a lock. Whoever fails must go on to a barrier and try again later: the
// holder may be in the same warp.
DEVICE bool dev_try_lock(u32 *locks, u32 bit) {
    u32 held;
    asm volatile("atom.acquire.gpu.global.or.b32 %0, [%1], %2;"
                 : "=r"(held)
                 : "l"(__cvta_generic_to_global(locks)), "r"(1U << bit)
                 : "memory");
    return !(held >> bit & 1);
}

DEVICE void dev_unlock(u32 *locks, u32 bit) {
    asm volatile("red.release.gpu.global.and.b32 [%0], %1;" ::"l"(__cvta_generic_to_global(locks)),
                 "r"(~(1U << bit))
                 : "memory");
}

DEVICE void dev_prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

DEVICE u32 dev_load(const u32 *word) {
    u32 value;
    asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(value) : "l"(word));
    return value;
}

DEVICE u64 dev_load_u64(const u64 *word) {
    u64 value;
    asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(value) : "l"(word));
    return value;
}

// Each half is read at once.
DEVICE struct vec16 dev_load_vec16(const u64 *words) {
    struct vec16 vec16;
    asm volatile("ld.relaxed.gpu.v2.u64 {%0, %1}, [%2];"
                 : "=l"(vec16.low), "=l"(vec16.high)
                 : "l"(words));
    return vec16;
}

DEVICE u64 dev_acquire_u64(const u64 *word) {
    u64 value;
    asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

DEVICE void dev_store(u32 *word, u32 value) {
    asm volatile("st.relaxed.gpu.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

DEVICE void dev_store_u64(u64 *word, u64 value) {
    asm volatile("st.relaxed.gpu.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

// Only stores that depend on the result are sure to come after it. An acquire would empty the L1
// cache of the whole multiprocessor.
DEVICE bool dev_cas_u64(u64 *word, u64 expected, u64 value) {
    return atomicCAS(as_global(word), expected, value) == expected;
}

DEVICE bool dev_cas(u32 *word, u32 expected, u32 value) {
    return atomicCAS(as_global(word), expected, value) == expected;
}

// Returns what the word held before.
DEVICE u32 dev_atomic_add(u32 *word, u32 amount) {
    return atomicAdd(as_global(word), amount);
}
