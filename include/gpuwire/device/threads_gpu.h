// The CUDA implementation of threads.h.
#pragma once

#define GW_WARP_LANES 32

// How many loads a thread should start before it waits for the first.
enum { GW_TILE_LOADS = 4 };

#define GW_UNROLLED _Pragma("unroll")

// For a short loop, whose unrolling would only fill the instruction cache.
#define GW_ROLLED _Pragma("unroll 1")

GW_DEVICE gw_u32 gw_thread_index(void) {
    return threadIdx.x;
}

GW_DEVICE gw_u32 gw_block_size(void) {
    return blockDim.x;
}

// The same two, for a block of any shape.
GW_DEVICE gw_u32 gw_block_rank(void) {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

GW_DEVICE gw_u32 gw_block_threads(void) {
    return blockDim.x * blockDim.y * blockDim.z;
}

// A word of shared memory for each warp, for use between two barriers.
GW_DEVICE gw_u32 *gw_block_words(void) {
    __shared__ gw_u32 words[32];
    return words;
}

GW_DEVICE void gw_block_sync(void) {
    __syncthreads();
}

GW_DEVICE void gw_warp_sync(void) {
    __syncwarp();
}

// A bit for each lane for which the condition holds.
GW_DEVICE gw_u32 gw_warp_ballot(bool holds) {
    return __ballot_sync(~0U, holds);
}

// A bit for each lane that has the same value as this one.
GW_DEVICE gw_u32 gw_warp_match(gw_u64 value) {
    return __match_any_sync(~0U, value);
}

// The value that that lane has.
GW_DEVICE gw_u32 gw_warp_shuffle(gw_u32 value, gw_u32 lane) {
    return __shfl_sync(~0U, value, (int)lane);
}

GW_DEVICE gw_u32 gw_warp_sum(gw_u32 value) {
    return __reduce_add_sync(~0U, value);
}

GW_DEVICE gw_u32 gw_warp_min(gw_u32 value) {
    return __reduce_min_sync(~0U, value);
}

GW_DEVICE gw_u32 gw_warp_or(gw_u32 value) {
    return __reduce_or_sync(~0U, value);
}

// For a warp that waits for others: it leaves the multiprocessor to them for a moment.
GW_DEVICE void gw_warp_pause(gw_u32 ns) {
    __nanosleep(ns);
}

// For a thread that waits for another, which may be in its own warp.
GW_DEVICE void gw_thread_pause(void) {
    __nanosleep(20);
}

GW_DEVICE void gw_tile_sync(struct gw_tile tile) {
    if (tile.width > 1)
        __syncwarp(tile.mask);
}

GW_DEVICE gw_u32 gw_tile_sum(struct gw_tile tile, gw_u32 value) {
    if (tile.width == GW_WARP_LANES)
        return gw_warp_sum(value);
    for (gw_u32 distance = tile.width / 2; distance; distance /= 2)
        value += __shfl_xor_sync(tile.mask, value, (int)distance);
    return value;
}

GW_DEVICE gw_u32 gw_tile_min(struct gw_tile tile, gw_u32 value) {
    return __reduce_min_sync(tile.mask, value);
}

GW_DEVICE gw_u32 gw_tile_or(struct gw_tile tile, gw_u32 value) {
    return tile.width > 1 ? __reduce_or_sync(tile.mask, value) : value;
}

GW_DEVICE gw_u32 gw_tile_xor(struct gw_tile tile, gw_u32 value) {
    return tile.width > 1 ? __reduce_xor_sync(tile.mask, value) : value;
}

// Reserves `amount` at *next for this thread, in no particular order, and returns its start.
GW_DEVICE gw_u32 gw_block_atomic_add(gw_u32 *next, gw_u32 amount) {
    return atomicAdd(next, amount);
}

GW_DEVICE void gw_block_atomic_min(gw_u32 *least, gw_u32 value) {
    atomicMin(least, value);
}

GW_DEVICE void gw_block_atomic_max(gw_u32 *most, gw_u32 value) {
    atomicMax(most, value);
}

GW_DEVICE void gw_block_atomic_or(gw_u32 *word, gw_u32 bits) {
    atomicOr(word, bits);
}

// Returns what the word held before.
GW_DEVICE gw_u32 gw_block_atomic_exchange(gw_u32 *word, gw_u32 value) {
    return atomicExch(word, value);
}

// For a word of shared memory that warps pass to each other without a barrier. They are atomics,
// since racecheck takes any other such access for a hazard.
GW_DEVICE gw_u32 gw_block_load(gw_u32 *word) {
    return atomicOr(word, 0);
}

GW_DEVICE void gw_block_store(gw_u32 *word, gw_u32 value) {
    atomicExch(word, value);
}

// In a kernel with fences, atomicAdd would wait for an answer from L2 that nobody needs.
GW_DEVICE void gw_counter_add_alone(gw_u64 *counter, gw_u32 amount) {
    asm volatile(
        "red.relaxed.gpu.global.add.u64 [%0], %1;" ::"l"(__cvta_generic_to_global(counter)),
        "l"((gw_u64)amount));
}

// The threads of a warp usually count the same thing, and then pool their amounts into one atomic.
GW_DEVICE void gw_counter_add(gw_u64 *counter, gw_u32 amount) {
    gw_u32 active = __activemask();
    gw_u32 first = __ffs((int)active) - 1;
    gw_u32 address = (gw_u64)counter;
    bool pooled = __all_sync(active, address == __shfl_sync(active, address, (int)first));
    gw_u32 total = __reduce_add_sync(active, amount);
    if (!pooled || threadIdx.x % 32 == first)
        gw_counter_add_alone(counter, pooled ? total : amount);
}

// Atomics land in L2, so the read must not be served from L1.
GW_DEVICE gw_u64 gw_counter_read(const gw_u64 *counter) {
    return __ldcg(counter);
}

GW_DEVICE gw_u32 gw_warp_inclusive_sum(gw_u32 value) {
    for (gw_u32 distance = 1; distance < 32; distance *= 2) {
        gw_u32 below = __shfl_up_sync(~0U, value, distance);
        if (threadIdx.x % 32 >= distance)
            value += below;
    }
    return value;
}

// Replaces each value by the sum of those before it, and returns the total. Thread i must be the
// one that wrote values[i]; every thread may read every result.
GW_DEVICE gw_u32 gw_block_prefix_sum(gw_u32 *values, gw_u32 count,
                                     struct gw_block_scratch *scratch) {
    gw_u32 *warp_totals = scratch->warp_totals;
    gw_u32 lane = threadIdx.x % 32;
    gw_u32 warp = threadIdx.x / 32;
    gw_u32 own = threadIdx.x < count ? values[threadIdx.x] : 0;
    gw_u32 inclusive = gw_warp_inclusive_sum(own);
    if (lane == 31)
        warp_totals[warp] = inclusive;
    __syncthreads();
    gw_u32 warp_total = lane < blockDim.x / 32 ? warp_totals[lane] : 0;
    gw_u32 before = __reduce_add_sync(~0U, lane < warp ? warp_total : 0);
    gw_u32 total = __reduce_add_sync(~0U, warp_total);
    if (threadIdx.x < count)
        values[threadIdx.x] = before + inclusive - own;
    __syncthreads();
    return total;
}

// A barrier that returns whether the condition holds for any thread.
GW_DEVICE bool gw_block_any(bool holds) {
    return __syncthreads_or(holds);
}

GW_DEVICE gw_u64 gw_clock_wall_ns(void) {
    gw_u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// A clock that does not step. The GPU's timer runs on by itself when the host's clock is set.
GW_DEVICE gw_u64 gw_clock_steady_ns(void) {
    return gw_clock_wall_ns();
}

GW_DEVICE gw_u32 gw_bit_count(gw_u32 bits) {
    return __popc(bits);
}

// In this and gw_lowest_bit, `bits` must not be 0.
GW_DEVICE gw_u32 gw_highest_bit(gw_u32 bits) {
    return 31 - __clz((int)bits);
}

GW_DEVICE gw_u32 gw_lowest_bit(gw_u64 bits) {
    return __ffsll((long long)bits) - 1;
}
