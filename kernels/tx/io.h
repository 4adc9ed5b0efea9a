// A worker's queues and timed queues, with what receiving and sending on them needs.
#pragma once

#include "kernels/abi/worker_config.h"
#include "kernels/net/packet.h"
#include "kernels/tx/timed_queue.h"

struct io {
    const struct program *program;
    u64 *counters;
    const struct worker_link *link;
    struct egress egress[MAX_PORTS];
    const struct port_states *port_states; // NULL where the ports never change
    u32 port_states_serial;                // as last read
    u32 repeatable;                        // see struct worker_config
    struct schedules schedules;

    // The queues come last, so that a GPU can stage frames in the array's unused part.
    u32 queue_count, described_queues;
    struct queue queues[MAX_WORKER_QUEUES];
};

// Starts the record of the queue's i-th waiting frame.
DEVICE void io_receive(const struct queue *queue, u32 i, struct packet *packet, u64 now_ns) {
    struct rx_descriptor frame = queue_receive(queue, i, now_ns);
    packet_arrive(packet, frame.buffer, frame.length, frame.port, frame.time_ns);
    if (frame.too_long)
        packet_drop(packet, REASON_TOO_BIG);
    if (queue->format != QUEUE_PLAIN || !queue->plain.rx_metadata)
        return;
    const struct capture_metadata *slots = (struct capture_metadata *)queue->plain.rx_metadata;
    struct capture_metadata metadata = slots[RING_INDEX(&queue->rings.rx, i)];
    packet->time_ns = metadata.time_ns;
    packet->steady_ns = metadata.steady_ns;
    packet->wire_length = metadata.wire_length;
    packet->link = metadata.link;
    packet->send_time_ns = metadata.send_time_ns;
}

// Sends the i-th of this step's `count` packets on the queue, with its frame from `buffer`.
DEVICE void io_send(const struct queue *queue, u32 i, u32 count, const struct packet *packet,
                    u64 buffer) {
    struct tx_descriptor frame = {.buffer = buffer,
                                  .length = packet->length,
                                  .port = packet->egress,
                                  .send_time_ns = packet->send_time_ns,
                                  .headers = packet->data};
    queue_send(queue, i, count, frame);
    if (queue->format != QUEUE_PLAIN || !queue->plain.tx_metadata)
        return;
    struct capture_metadata metadata = {.time_ns = packet->time_ns,
                                        .wire_length = packet->wire_length,
                                        .link = packet->link,
                                        .send_time_ns = packet->send_time_ns,
                                        .steady_ns = packet->steady_ns};
    struct capture_metadata *slots = (struct capture_metadata *)queue->plain.tx_metadata;
    slots[RING_INDEX(&queue->rings.tx, i)] = metadata;
}

struct queue_bits {
    u32 words[MAX_WORKER_QUEUES / 32];
};
