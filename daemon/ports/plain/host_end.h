// The CPU's end of a plain queue, where it acts as the NIC. One thread may fill the receive ring
// and reclaim buffers while another drains the send ring.
#pragma once

#include "daemon/engine/queue_map.h"
#include "daemon/pcapfile/frame.h"

// Slot counts are powers of two. No more than `free_slots` buffers may be out at once.
struct plain_shape {
    u32 rx_slots, tx_slots, free_slots;
    bool origins, sent_origins;
    u32 first_index;
};

struct host_end {
    struct gw_ring rx, tx, free;
    struct capture_metadata *origins, *sent_origins;
};

// Maps the rings, and makes `queue` the worker's end, without its buffer range.
bool host_end_create(struct host_end *end, struct gw_raw_queue *queue, struct plain_shape shape,
                     struct queue_map *queue_map, struct error *error);

// Fills the next slot of `rx`, which must have room. `origin` matters only if the queue has them.
static inline void host_end_offer(struct host_end *end, struct gw_plain_descriptor descriptor,
                                  const struct capture_metadata *origin) {
    *GW_RING_SLOT(&end->rx, struct gw_plain_descriptor, 0) = descriptor;
    if (end->origins) // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): then there is one
        end->origins[end->rx.next & end->rx.mask] = *origin;
    end->rx.next++;
}

void host_end_offer_many(struct host_end *end, const struct gw_plain_descriptor *descriptors,
                         const struct capture_metadata *origins, u32 count);

static inline void host_end_publish_offers(struct host_end *end) {
    sys_release_fence();
    gw_ring_publish(&end->rx, end->rx.producer);
}

// The i-th waiting frame of a queue that has sent origins.
struct frame host_end_sent_frame(const struct host_end *end, u32 i);

// Gives `count` slots of a ring that the host consumes back to the worker.
static inline void host_consume(struct gw_ring *ring, u32 count) {
    ring->next += count;
    sys_release_fence();
    gw_ring_publish(ring, ring->consumer);
}

// Maps a single ring, for use at either end. On failure, its `slots` is NULL.
struct gw_ring host_ring_create(struct queue_map *queue_map, u32 slots, size_t slot_bytes,
                                struct error *error);
