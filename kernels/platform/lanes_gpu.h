// The GPU's side of lanes.h: a lane is a thread of the worker's block.
#pragma once

enum { LANE_COUNT = GPU_LANES, TEAM_MAX_WIDTH = 32, BATCH_SIZE = GPU_LANES };

// How many loads a lane should start before it waits for the first.
enum { TEAM_LOADS = 4 };

#define UNROLLED _Pragma("unroll")

// For a short loop, whose unrolling would only fill the instruction cache.
#define ROLLED _Pragma("unroll 1")

DEVICE u32 lane_index(void) {
    return threadIdx.x;
}

DEVICE void lanes_sync(void) {
    __syncthreads();
}

DEVICE struct team team_of_width(u32 width) {
    u32 shift = __ffs((int)width) - 1;
    struct team team;
    team.lane = threadIdx.x & (width - 1);
    team.width = width;
    team.mask = (~0U >> (32 - width)) << (threadIdx.x % 32 - team.lane);
    team.index = threadIdx.x >> shift;
    team.count = (u32)LANE_COUNT >> shift;
    return team;
}

DEVICE void team_sync(struct team team) {
    if (team.width > 1)
        __syncwarp(team.mask);
}

DEVICE u32 team_sum(struct team team, u32 value) {
    for (u32 distance = team.width / 2; distance; distance /= 2)
        value += __shfl_xor_sync(team.mask, value, (int)distance);
    return value;
}

DEVICE u32 team_min(struct team team, u32 value) {
    return __reduce_min_sync(team.mask, value);
}

// Reserves `amount` at *next for this lane, in no particular order, and returns its start.
DEVICE u32 lanes_claim(u32 *next, u32 amount) {
    return atomicAdd(next, amount);
}

DEVICE void lanes_lower(u32 *least, u32 value) {
    atomicMin(least, value);
}

DEVICE void lanes_raise(u32 *most, u32 value) {
    atomicMax(most, value);
}

DEVICE void lanes_set_bit(u32 *bits, u32 bit) {
    atomicOr(&bits[bit / 32], 1U << bit % 32);
}

// The lanes of a warp usually count the same thing, and then pool their amounts into one atomic.
DEVICE void lanes_count(u64 *counter, u32 amount) {
    u32 active = __activemask();
    u32 first = __ffs((int)active) - 1;
    u32 address = (u64)counter;
    bool pooled = __all_sync(active, address == __shfl_sync(active, address, (int)first));
    u32 total = __reduce_add_sync(active, amount);
    if (!pooled || threadIdx.x % 32 == first)
        atomicAdd(as_far(counter), (u64)(pooled ? total : amount));
}

// Atomics land in L2, so the read must not be served from L1.
DEVICE u64 lanes_read_count(const u64 *counter) {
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

// Replaces each value by the sum of those before it, and returns the total. Lane i must be the one
// that wrote values[i]; every lane may read every result.
DEVICE u32 lanes_prefix_sum(u32 *values, u32 count) {
    enum { WARPS = LANE_COUNT / 32 };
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

// Reads an index. After a barrier, every lane sees what its writer stored before it.
DEVICE u32 outside_acquire(const u32 *word) {
    u32 value;
    asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
    return value;
}

DEVICE u32 outside_load(const u32 *word) {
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

// Gives the loads before it the effect of outside_acquire.
DEVICE void outside_acquire_fence(void) {
    FENCE("acquire", "sys");
}

// After a barrier, orders what every lane did before it ahead of this lane's next stores.
DEVICE void outside_release_fence(void) {
    FENCE("release", "sys");
}

// The same towards other workers and kernels of this device, which costs less.
DEVICE void device_release_fence(void) {
    FENCE("release", "gpu");
}

// One store to a device's register, after all stores before it.
DEVICE void outside_ring_doorbell(u64 *doorbell, u64 value) {
    outside_release_fence();
    asm volatile("st.mmio.relaxed.sys.global.u64 [%0], %1;" ::"l"(doorbell), "l"(value) : "memory");
}

DEVICE void outside_store(u32 *word, u32 value) {
    asm volatile("st.relaxed.sys.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

DEVICE void outside_store_u64(u64 *word, u64 value) {
    asm volatile("st.relaxed.sys.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

DEVICE u64 outside_load_u64(const u64 *word) {
    return __ldcv(word);
}

DEVICE struct granule outside_load_granule(const void *address) {
    ulonglong2 words = __ldcv((const ulonglong2 *)address);
    return {words.x, words.y};
}

DEVICE void outside_store_granule(void *address, struct granule granule) {
    *(ulonglong2 *)address = make_ulonglong2(granule.low, granule.high);
}

// From the device's memory to shared memory, past L1 and the registers. From host memory it would
// reach half the rate of loads.
DEVICE void device_start_copy(struct granule *target, const struct granule *source) {
    u32 near = __cvta_generic_to_shared(target);
    u64 far = __cvta_generic_to_global(source);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(near), "l"(far) : "memory");
}

// This lane's.
DEVICE void device_await_copies(void) {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

DEVICE u64 lane_clock_ns(void) {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// A clock that does not step. The GPU's timer runs on by itself when the host's clock is set.
DEVICE u64 lane_steady_ns(void) {
    return lane_clock_ns();
}

// Also a barrier.
DEVICE bool lanes_any(bool holds) {
    return __syncthreads_or(holds);
}

// Each bit of the word is a lock. Whoever fails must go on to a barrier and try again later: the
// holder may be in the same warp.
DEVICE bool common_try_lock(u32 *locks, u32 bit) {
    u32 held;
    asm volatile("atom.acquire.gpu.global.or.b32 %0, [%1], %2;"
                 : "=r"(held)
                 : "l"(__cvta_generic_to_global(locks)), "r"(1U << bit)
                 : "memory");
    return !(held >> bit & 1);
}

DEVICE void common_unlock(u32 *locks, u32 bit) {
    asm volatile("red.release.gpu.global.and.b32 [%0], %1;" ::"l"(__cvta_generic_to_global(locks)),
                 "r"(~(1U << bit))
                 : "memory");
}

DEVICE void common_prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

DEVICE u32 common_load(const u32 *word) {
    u32 value;
    asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(value) : "l"(word));
    return value;
}

DEVICE u64 common_load_u64(const u64 *word) {
    u64 value;
    asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(value) : "l"(word));
    return value;
}

// Each half is read at once.
DEVICE struct granule common_load_granule(const u64 *words) {
    struct granule granule;
    asm volatile("ld.relaxed.gpu.v2.u64 {%0, %1}, [%2];"
                 : "=l"(granule.low), "=l"(granule.high)
                 : "l"(words));
    return granule;
}

DEVICE u64 common_acquire_u64(const u64 *word) {
    u64 value;
    asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

DEVICE void common_store(u32 *word, u32 value) {
    asm volatile("st.relaxed.gpu.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

DEVICE void common_store_u64(u64 *word, u64 value) {
    asm volatile("st.relaxed.gpu.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

// Only stores that depend on the result are sure to come after it. An acquire would empty the L1
// cache of the whole multiprocessor.
DEVICE bool common_replace(u64 *word, u64 expected, u64 value) {
    return atomicCAS(as_far(word), expected, value) == expected;
}

DEVICE bool common_replace_u32(u32 *word, u32 expected, u32 value) {
    return atomicCAS(as_far(word), expected, value) == expected;
}

// Returns what the word held before.
DEVICE u32 common_add(u32 *word, u32 amount) {
    return atomicAdd(as_far(word), amount);
}

// `bits` must not be 0.
DEVICE u32 lowest_bit(u64 bits) {
    return __ffsll((long long)bits) - 1;
}
