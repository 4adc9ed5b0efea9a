// Descriptor rings that CPU threads serve: capture files and the benchmark.
//
// Sends complete in order, so `done` is a second view of `tx` whose producer is the consumer of
// `tx`. Descriptors name their port, so one queue can stand for several ports and keep their
// packets in one order.
#pragma once

#include "gpuwire/device/descriptors.h"
#include "gpuwire/device/ring.h"

struct __attribute__((aligned(16))) gw_plain_descriptor {
    gw_u64 buffer;
    gw_u32 length;
    gw_u32 port;
};

struct gw_plain_queue {
    struct gw_ring_set rings;
    // Optional arrays of the caller's own records, with one for each slot of `rx` and of `tx`. They
    // lie apart from the descriptors so that a queue without them sends less across PCIe.
    void *rx_metadata, *tx_metadata;
    // Optional, in GPU memory: the buffer of each slot of `tx`, which then need not be read back
    // across PCIe. No send may be in flight when it is set.
    gw_u64 *sent_buffers;
};

GW_DEVICE struct gw_rx_descriptor gw_plain_receive(struct gw_vec16 slot, gw_u64 now) {
    return (struct gw_rx_descriptor){.buffer = slot.low,
                                     .length = (gw_u32)slot.high,
                                     .port = (gw_u32)(slot.high >> 32),
                                     .time_ns = now,
                                     .too_long = false};
}

GW_DEVICE void gw_plain_send(const struct gw_plain_queue *queue, gw_u32 i,
                             struct gw_tx_descriptor frame) {
    struct gw_vec16 slot = {.low = frame.buffer, .high = (gw_u64)frame.port << 32 | frame.length};
    gw_sys_store_vec16(GW_RING_SLOT(&queue->rings.tx, struct gw_plain_descriptor, i), slot);
    if (queue->sent_buffers)
        queue->sent_buffers[GW_RING_INDEX(&queue->rings.tx, i)] = frame.buffer;
}

// Where the buffer of the i-th completed send is noted.
GW_DEVICE const gw_u64 *gw_plain_sent_buffer(const struct gw_plain_queue *queue, gw_u32 i) {
    const struct gw_ring *done = &queue->rings.done;
    return queue->sent_buffers ? queue->sent_buffers + GW_RING_INDEX(done, i)
                               : &GW_RING_SLOT(done, struct gw_plain_descriptor, i)->buffer;
}

GW_DEVICE void gw_plain_release(const struct gw_plain_queue *queue, gw_u32 i, gw_u64 buffer) {
    *GW_RING_SLOT(&queue->rings.free, gw_u64, i) = buffer;
}
