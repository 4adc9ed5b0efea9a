// Groups of cooperating threads, for code that compiles both as CUDA and as C. On a GPU they are a
// thread block of any size, and a tile of 1 to 32 lanes of one warp. On the CPU each is one thread.
//
// A block_* or tile_* function that waits, or returns a common result, must be reached by every
// thread of that group.
#pragma once

#include <assert.h>

#include "gpuwire/device/address_spaces.h"

struct tile {
    u32 lane;  // within the tile
    u32 width; // a power of two
    u32 mask;  // the tile's lanes within their warp
    u32 index;
    u32 count; // of tiles
};

// For a struct of which each thread has one in an array. Shared memory serialises accesses whose
// addresses differ by a multiple of 128 bytes (a bank conflict).
#define ASSERT_SPREAD_OVER_BANKS(type) \
    static_assert(sizeof(type) % 16 == 8, "its size must be an odd number of eight bytes")

// Working memory for block_prefix_sum, which the caller puts in shared memory.
struct block_scratch {
    u32 warp_totals[32];
};

#ifdef __CUDACC__
#include "gpuwire/device/threads_gpu.h"
#else
#include "gpuwire/device/threads_cpu.h"
#endif

#define FOR_EACH_THREAD(i, limit) for (u32 i = thread_index(); (i) < (limit); (i) += block_size())
#define FOR_EACH_TILE(tile, i, limit) for (u32 i = (tile).index; (i) < (limit); (i) += (tile).count)

DEVICE bool thread_is_leader(void) {
    return thread_index() == 0;
}

DEVICE bool tile_is_leader(struct tile tile) {
    return tile.lane == 0;
}

// The widest tiles that still give each of `items` a tile of its own.
DEVICE struct tile tile_for_each_of(u32 items) {
    u32 width = TILE_MAX_WIDTH;
    while (width > 1 && width * items > block_size())
        width /= 2;
    return tile_of_width(width);
}
