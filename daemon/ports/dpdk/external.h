// For `memory: gpu`: mbufs with external buffers. The mbufs are in DPDK's memory, and their frames
// are in one range of the engine's memory, which no CPU thread touches.
#pragma once

#include <rte_ethdev.h>

#include "daemon/ports/dpdk/pool.h"
#include "daemon/ports/ports.h"

// A zeroed struct is not in use.
struct external {
    struct region frames;
    bool on_gpu, registered;
    struct pool_shape shape; // of every queue's pool
    u32 slot_bytes;
    u32 pool_count;          // made so far
    struct rte_mbuf **mbufs; // for each slot
};

// Fails if the NIC cannot receive into the GPU's memory. It needs no EAL.
bool external_check(const struct port *port, struct error *error);

// How much of DPDK's own memory the headers take.
size_t external_header_bytes(struct pool_shape shape, u32 pools);

// On the CPU engine the frames are in host memory, and treated the same.
bool external_create(struct external *external, struct pool_shape shape, u32 pools,
                     const struct device *device, struct queue_map *queue_map, struct error *error);
// Close every device first.
void external_free(struct external *external);

// Lets a PCI device reach the frames.
bool external_map(const struct external *external, const struct rte_eth_dev_info *device,
                  struct error *error);

// Makes the next pool, and gives the range of its frames. Returns NULL on failure.
struct rte_mempool *external_add_pool(struct external *external, int node, struct region *frames,
                                      struct error *error);

// NULL for an address outside the range.
static inline struct rte_mbuf *external_mbuf_of(const struct external *external, u64 frame) {
    u64 offset = frame - (u64)external->frames.start;
    return offset < external->frames.bytes ? external->mbufs[offset / external->slot_bytes] : NULL;
}
