// A queue's mbufs. They lie in one range of addresses, by which a worker finds their owner.
#pragma once

#include <rte_mbuf.h>

#include "daemon/base/memory.h"
#include "gpuwire/device/types.h"

struct pool_shape {
    u32 mbufs;
    u32 frame_bytes; // the longest that an mbuf holds
};

// For a queue that may have `in_use` mbufs out at once.
struct pool_shape pool_shape_for(u32 in_use, u32 mtu);

// A whole number of pages.
size_t pool_bytes(struct pool_shape shape);

// Reserves one piece of DPDK's memory for all pools, on that NUMA node if it has room.
const struct rte_memzone *pool_reserve_zone(size_t bytes, int node, struct error *error);

// Builds the pool at `start`, within the zone. Returns NULL on failure.
struct rte_mempool *pool_create(struct pool_shape shape, const struct rte_memzone *zone, u8 *start,
                                struct error *error);
