// The GPU's side of lanes.h: a thread is a thread of the worker's block.
#pragma once

enum { BLOCK_THREADS = WORKER_THREADS, TILE_MAX_WIDTH = 32, BATCH_SIZE = WORKER_THREADS };

// How many loads a thread should start before it waits for the first.
enum { TILE_LOADS = 4 };

#define UNROLLED _Pragma("unroll")

// For a short loop, whose unrolling would only fill the instruction cache.
#define ROLLED _Pragma("unroll 1")

DEVICE u32 thread_index(void) {
    return threadIdx.x;
}

DEVICE void block_sync(void) {
    __syncthreads();
}

DEVICE struct tile tile_of_width(u32 width) {
    u32 shift = __ffs((int)width) - 1;
    struct tile tile;
    tile.lane = threadIdx.x & (width - 1);
    tile.width = width;
    tile.mask = (~0U >> (32 - width)) << (threadIdx.x % 32 - tile.lane);
    tile.index = threadIdx.x >> shift;
    tile.count = (u32)BLOCK_THREADS >> shift;
    return tile;
}

DEVICE void tile_sync(struct tile tile) {
    if (tile.width > 1)
        __syncwarp(tile.mask);
}

DEVICE u32 tile_sum(struct tile tile, u32 value) {
    for (u32 distance = tile.width / 2; distance; distance /= 2)
        value += __shfl_xor_sync(tile.mask, value, (int)distance);
    return value;
}

DEVICE u32 tile_min(struct tile tile, u32 value) {
    return __reduce_min_sync(tile.mask, value);
}

// Reserves `amount` at *next for this thread, in no particular order, and returns its start.
DEVICE u32 block_atomic_add(u32 *next, u32 amount) {
    return atomicAdd(next, amount);
}

DEVICE void block_atomic_min(u32 *least, u32 value) {
    atomicMin(least, value);
}

DEVICE void block_atomic_max(u32 *most, u32 value) {
    atomicMax(most, value);
}

DEVICE void block_set_bit(u32 *bits, u32 bit) {
    atomicOr(&bits[bit / 32], 1U << bit % 32);
}

// The threads of a warp usually count the same thing, and then pool their amounts into one atomic.
DEVICE void counter_add(u64 *counter, u32 amount) {
    u32 active = __activemask();
    u32 first = __ffs((int)active) - 1;
    u32 address = (u64)counter;
    bool pooled = __all_sync(active, address == __shfl_sync(active, address, (int)first));
    u32 total = __reduce_add_sync(active, amount);
    if (!pooled || threadIdx.x % 32 == first)
        atomicAdd(as_global(counter), (u64)(pooled ? total : amount));
}

// Atomics land in L2, so the read must not be served from L1.
DEVICE u64 counter_read(const u64 *counter) {
    return __ldcg(counter);
}

DEVICE u32 warp_inclusive_sum(u32 value) {
    for (u32 distance = 1; distance < 32; distance *= 2) {
        u32 below = __shfl_up_sync(~0U, value, distance);
        if (threadIdx.x % 32 >= distance)
            value += below;
    }
    return value;
}

// Replaces each value by the sum of those before it, and returns the total. Thread i must be the
// one that wrote values[i]; every thread may read every result.
DEVICE u32 block_prefix_sum(u32 *values, u32 count) {
    enum { WARPS = BLOCK_THREADS / 32 };
    __shared__ u32 warp_totals[WARPS];
    u32 lane = threadIdx.x % 32;
    u32 warp = threadIdx.x / 32;
    u32 own = threadIdx.x < count ? values[threadIdx.x] : 0;
    u32 inclusive = warp_inclusive_sum(own);
    if (lane == 31)
        warp_totals[warp] = inclusive;
    __syncthreads();
    u32 warp_total = lane < WARPS ? warp_totals[lane] : 0;
    u32 before = __reduce_add_sync(~0U, lane < warp ? warp_total : 0);
    u32 total = __reduce_add_sync(~0U, warp_total);
    if (threadIdx.x < count)
        values[threadIdx.x] = before + inclusive - own;
    __syncthreads();
    return total;
}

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

DEVICE u64 clock_wall_ns(void) {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// A clock that does not step. The GPU's timer runs on by itself when the host's clock is set.
DEVICE u64 clock_steady_ns(void) {
    return clock_wall_ns();
}

// Also a barrier.
DEVICE bool block_any(bool holds) {
    return __syncthreads_or(holds);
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

// `bits` must not be 0.
DEVICE u32 lowest_bit(u64 bits) {
    return __ffsll((long long)bits) - 1;
}
