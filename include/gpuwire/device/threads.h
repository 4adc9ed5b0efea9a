// How the threads of one worker cooperate: a thread block on the GPU, a single thread on the CPU.
//
// All threads share a batch; a tile, a slice of one warp, shares a packet. Functions named lanes_*
// that wait or return a common result must be reached by every thread, tile_* ones by every thread
// of the tile.
//
// "Outside" memory is shared with a NIC, the Linux kernel or a host thread. Every outside word has
// one writer, because PCIe offers no atomics. "Common" memory is shared by the workers of one
// device, and has atomics.
#pragma once

#include <assert.h>

#include "gpuwire/device/address_spaces.h"
#include "kernels/abi/sizes.h"

struct tile {
    u32 lane;  // within the tile
    u32 width; // a power of two
    u32 mask;  // the tile's threads within their warp
    u32 index;
    u32 count; // of tiles
};

// The widest load and store, and the unit in which frames cross PCIe.
struct __attribute__((aligned(16))) vec16 {
    u64 low, high;
};

enum { VEC16_BYTES = sizeof(struct vec16) };

// For a record of which each thread has one. Shared memory serves threads whose addresses differ by
// a multiple of 128 bytes one after the other.
#define ASSERT_SPREAD_OVER_BANKS(type) \
    static_assert(sizeof(type) % 16 == 8, "its size must be an odd number of eight bytes")

#ifdef __CUDACC__
#include "gpuwire/device/threads_gpu.h"
#else
#include "gpuwire/device/threads_cpu.h"
#endif

#define FOR_EACH_THREAD(i, limit) for (u32 i = thread_index(); (i) < (limit); (i) += BLOCK_THREADS)
#define FOR_EACH_TILE(tile, i, limit) for (u32 i = (tile).index; (i) < (limit); (i) += (tile).count)

DEVICE u32 vec16_count(u32 bytes) {
    return (bytes + VEC16_BYTES - 1) / VEC16_BYTES;
}

DEVICE bool thread_is_leader(void) {
    return thread_index() == 0;
}

DEVICE bool tile_is_leader(struct tile tile) {
    return tile.lane == 0;
}

// The widest tiles that still give each of `items` a tile of its own.
DEVICE struct tile tile_for_each_of(u32 items) {
    u32 width = TILE_MAX_WIDTH;
    while (width > 1 && width * items > BLOCK_THREADS)
        width /= 2;
    return tile_of_width(width);
}
