// Descriptor rings that CPU threads serve: capture files and the benchmark.
//
// Sends complete in order, so `done` is a second view of `tx` whose producer is the consumer of
// `tx`. Descriptors name their port, so one queue can stand for several ports and keep their
// packets in one order.
#pragma once

#include "gpuwire/device/ring.h"
#include "kernels/net/packet.h"

struct __attribute__((aligned(16))) plain_descriptor {
    u64 buffer;
    u32 length;
    u32 port;
};

// What a capture knows beyond the descriptor. Kept apart so that other sources need not send it
// across PCIe.
struct plain_origin {
    u64 time_ns;
    u32 wire_length;
    struct link link;
    u64 send_time_ns;
    u64 steady_ns;
};

struct plain_queue {
    struct ring_set rings;
    struct plain_origin *origins;      // one for each slot of `rx`, or NULL
    struct plain_origin *sent_origins; // the same for `tx`
};

DEVICE void plain_receive(const struct plain_queue *queue, u32 i, struct packet *packet, u64 now) {
    const struct ring *rx = &queue->rings.rx;
    struct vec16 slot = sys_load_vec16(RING_SLOT(rx, struct plain_descriptor, i));
    packet_arrive(packet, slot.low, (u32)slot.high, slot.high >> 32, now);
    if (queue->origins) {
        struct plain_origin origin = queue->origins[(rx->next + i) & rx->mask];
        packet->time_ns = origin.time_ns;
        packet->steady_ns = origin.steady_ns;
        packet->wire_length = origin.wire_length;
        packet->link = origin.link;
        packet->send_time_ns = origin.send_time_ns;
    }
}

DEVICE void plain_send(const struct plain_queue *queue, u32 i, const struct packet *packet,
                       u64 buffer) {
    struct vec16 slot = {buffer, (u64)packet->egress << 32 | packet->length};
    const struct ring *tx = &queue->rings.tx;
    sys_store_vec16(RING_SLOT(tx, struct plain_descriptor, i), slot);
    if (queue->sent_origins) {
        struct plain_origin origin = {packet->time_ns, packet->wire_length, packet->link,
                                      packet->send_time_ns, packet->steady_ns};
        queue->sent_origins[(tx->next + i) & tx->mask] = origin;
    }
}

DEVICE u64 plain_sent_buffer(const struct plain_queue *queue, u32 i) {
    return sys_load_u64(&RING_SLOT(&queue->rings.done, struct plain_descriptor, i)->buffer);
}

DEVICE void plain_release(const struct plain_queue *queue, u32 i, u64 buffer) {
    *RING_SLOT(&queue->rings.free, u64, i) = buffer;
}
