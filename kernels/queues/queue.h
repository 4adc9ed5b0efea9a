// One receive, send and release interface over every ring format.
//
// A buffer belongs to the queue that received it, and returns there, in any order, once it is
// dropped or its send has completed on whichever queue. Within a step the lanes address slots
// relative to the queue's position; queue_advance then moves the position.
#pragma once

#include "kernels/queues/plain.h"
#include "kernels/queues/xdp.h"

enum queue_format { QUEUE_PLAIN, QUEUE_XDP };

// What the current step has taken from, and put on, a queue.
struct queue_moves {
    u32 received, sent, reclaimed, released;
};

// Where a queue can send from. A frame that lies elsewhere is first copied to the slot of `bounce`
// that goes with its place in the send ring.
struct reach {
    u64 begin, end;
    u64 bounce;     // 0 where no frame from elsewhere comes its way
    u32 slot_bytes; // a multiple of a granule, and a granule more than the longest frame
};

struct queue {
    u32 format;
    u32 can_wait;    // a source that loses nothing by waiting, so a full egress holds it back
    u32 least_frame; // 0 if it takes any link type; or else only Ethernet frames this long
    u64 buffers_begin, buffers_end; // those that it receives into
    struct reach reach;
    union {
        struct ring_set rings; // every format starts with these
        struct plain_queue plain;
        struct xdp_queue xdp;
    };
    u32 arrived, completed; // as last polled
    struct queue_moves moves;
};

DEVICE void queue_resume(struct queue *queue) {
    ring_set_resume(&queue->rings);
}

DEVICE u32 queue_in_flight(const struct queue *queue) {
    return ring_set_in_flight(&queue->rings);
}

DEVICE u32 queue_send_room(const struct queue *queue) {
    return queue->rings.tx.mask + 1 - queue_in_flight(queue) + queue->moves.reclaimed;
}

DEVICE void queue_poll_arrivals(struct queue *queue, struct team team) {
    if (team_leads(team))
        queue->arrived = ring_filled(&queue->rings.rx);
}

DEVICE void queue_poll_completions(struct queue *queue, struct team team) {
    if (team_leads(team))
        queue->completed = queue_in_flight(queue) ? ring_filled(&queue->rings.done) : 0;
}

DEVICE void queue_receive(const struct queue *queue, u32 i, struct packet *packet, u64 now) {
    if (queue->format == QUEUE_XDP)
        xdp_receive(&queue->xdp, i, packet, now);
    else
        plain_receive(&queue->plain, i, packet, now);
}

DEVICE bool queue_must_copy(const struct queue *queue, const struct packet *packet) {
    const struct reach *reach = &queue->reach;
    return reach->bounce && (packet->buffer < reach->begin || packet->buffer >= reach->end);
}

DEVICE u64 queue_bounce_slot(const struct queue *queue, u32 i) {
    const struct ring *tx = &queue->rings.tx;
    return queue->reach.bounce + (u64)((tx->next + i) & tx->mask) * queue->reach.slot_bytes;
}

// Sends the packet's frame from `buffer`.
DEVICE void queue_send(const struct queue *queue, u32 i, const struct packet *packet, u64 buffer) {
    if (queue->format == QUEUE_XDP)
        xdp_send(&queue->xdp, i, packet, buffer);
    else
        plain_send(&queue->plain, i, packet, buffer);
}

DEVICE u64 queue_sent_buffer(const struct queue *queue, u32 i) {
    return queue->format == QUEUE_XDP ? xdp_sent_buffer(&queue->xdp, i)
                                      : plain_sent_buffer(&queue->plain, i);
}

DEVICE bool queue_owns(const struct queue *queue, u64 buffer) {
    return buffer >= queue->buffers_begin && buffer < queue->buffers_end;
}

DEVICE void queue_release(struct queue *queue, u64 buffer) {
    u32 i = lanes_claim(&queue->moves.released, 1);
    if (queue->format == QUEUE_XDP)
        xdp_release(&queue->xdp, i, buffer);
    else
        plain_release(&queue->plain, i, buffer);
}

// Tells the other side of this step's moves. One lane calls it, after a barrier and a release
// fence.
DEVICE void queue_advance(struct queue *queue) {
    struct queue_moves *moves = &queue->moves;
    queue->rings.rx.next += moves->received;
    queue->rings.tx.next += moves->sent;
    queue->rings.done.next += moves->reclaimed;
    queue->rings.free.next += moves->released;
    moves->received = moves->sent = moves->reclaimed = moves->released = 0;
    ring_set_publish(&queue->rings);
}
