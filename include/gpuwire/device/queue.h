// One receive, send and release interface over every ring format.
//
// A buffer belongs to the queue that received it, and returns there, in any order, once it is
// dropped or its send has completed on whichever queue. Within a step the threads address slots
// relative to the queue's position; gw_raw_advance then moves the position.
#pragma once

#include "gpuwire/device/mlx5_pack.h"
#include "gpuwire/device/mlx5_receive.h"
#include "gpuwire/device/plain.h"
#include "gpuwire/device/xdp.h"

enum gw_raw_format { GW_FORMAT_PLAIN, GW_FORMAT_XDP, GW_FORMAT_MLX5 };

// What the current step has taken from, and put on, a queue.
struct gw_raw_progress {
    gw_u32 received, sent, reclaimed, released;
};

// The memory that a queue can send from. A frame that lies elsewhere is first copied to the bounce
// slot with the same index as its descriptor. Generated frames are built in those slots too.
struct gw_dma_range {
    gw_u64 begin, end;
    gw_u64 bounce;     // 0 if there are no slots
    gw_u32 slot_bytes; // a multiple of a vec16, and a vec16 more than the longest frame to copy
    gw_u32 copies;     // whether frames from outside the range can be routed to this queue
};

struct gw_raw_queue {
    gw_u32 format;
    gw_u32 can_wait;    // it loses nothing by waiting, so a full send ring is back-pressure on it
    gw_u32 least_frame; // 0 if it takes any link type; or else only Ethernet frames this long
    gw_u8 port;
    bool link_down;                    // so frames for it are dropped
    bool holds_back;                   // sources that can wait do so, as if its send ring were full
    bool stalled;                      // an mlx5 send queue has timed out
    gw_u32 longest_frame;              // that its buffers can hold; 0 if the caller sets no limit
    gw_u64 buffers_begin, buffers_end; // the memory that it receives into
    struct gw_dma_range dma;
    union {
        struct gw_mlx5_queue mlx5;
        struct gw_ring_set rings; // the other two formats start with these
        struct gw_plain_queue plain;
        struct gw_xdp_queue xdp;
    };
    gw_u32 arrived, completed; // as last polled
    struct gw_raw_progress pending;
    gw_u64 received;
};

GW_DEVICE bool gw_raw_is_mlx5(const struct gw_raw_queue *queue) {
    return queue->format == GW_FORMAT_MLX5;
}

// If so, gw_mlx5_pack must come between a step's sends and gw_raw_advance.
GW_DEVICE bool gw_raw_packs(const struct gw_raw_queue *queue) {
    return gw_raw_is_mlx5(queue) && queue->mlx5.tx.packs;
}

GW_DEVICE gw_u32 gw_raw_capacity(const struct gw_raw_queue *queue) {
    return (gw_raw_is_mlx5(queue) ? queue->mlx5.rx.cq.mask : queue->rings.rx.mask) + 1;
}

// How far beyond the MTU a frame may be whose link headers have `header_bytes`.
GW_DEVICE gw_u32 gw_raw_beyond_mtu(const struct gw_raw_queue *queue, gw_u32 header_bytes) {
    return gw_raw_is_mlx5(queue) ? gw_min_u32(header_bytes, GW_MLX5_BEYOND_MTU) : header_bytes;
}

GW_DEVICE void gw_raw_begin(struct gw_raw_queue *queue, bool receives) {
    if (!gw_raw_is_mlx5(queue))
        gw_ring_set_resume(&queue->rings);
    else if (receives)
        gw_mlx5_post_receives(&queue->mlx5.rx);
}

GW_DEVICE gw_u32 gw_raw_in_flight(const struct gw_raw_queue *queue) {
    return gw_raw_is_mlx5(queue) ? queue->mlx5.tx.posted - queue->mlx5.tx.reclaimed
                                 : queue->rings.tx.next - queue->rings.done.next;
}

// The free slots of the send ring, once `reclaiming` completed sends have been reclaimed.
GW_DEVICE gw_u32 gw_raw_send_room(const struct gw_raw_queue *queue, gw_u32 reclaiming) {
    return gw_raw_is_mlx5(queue) ? gw_mlx5_send_room(&queue->mlx5.tx, reclaiming)
                                 : queue->rings.tx.mask + 1 - gw_raw_in_flight(queue) + reclaiming;
}

// How many frames a source that can wait may bring, as far as this queue is concerned.
GW_DEVICE gw_u32 gw_raw_room_for_waiting_source(const struct gw_raw_queue *queue,
                                                gw_u32 reclaiming) {
    if (queue->holds_back)
        return 0;
    return queue->link_down || queue->stalled ? ~0U : gw_raw_send_room(queue, reclaiming);
}

// A queue's polls do not depend on each other, so different tiles make them at the same time.
enum gw_raw_poll { GW_POLL_ARRIVALS, GW_POLL_COMPLETIONS, GW_POLL_RELEASES, GW_POLL_COUNT };

GW_DEVICE void gw_raw_poll_mlx5(struct gw_raw_queue *queue, gw_u32 poll, struct gw_tile tile,
                                gw_u32 most) {
    if (poll == GW_POLL_RELEASES) {
        gw_mlx5_repost(&queue->mlx5.rx, tile);
        return;
    }
    gw_u32 found = poll == GW_POLL_ARRIVALS ? gw_mlx5_poll_arrivals(&queue->mlx5.rx, tile, most)
                                            : gw_mlx5_poll_completions(&queue->mlx5.tx, tile);
    if (gw_tile_is_leader(tile))
        *(poll == GW_POLL_ARRIVALS ? &queue->arrived : &queue->completed) = found;
}

// Polls for one kind of work. It need not look for more than `most` arrivals.
GW_DEVICE void gw_raw_poll(struct gw_raw_queue *queue, gw_u32 poll, struct gw_tile tile,
                           gw_u32 most) {
    if (gw_raw_is_mlx5(queue))
        gw_raw_poll_mlx5(queue, poll, tile, most);
    else if (gw_tile_is_leader(tile) && poll == GW_POLL_ARRIVALS)
        queue->arrived = gw_ring_filled(&queue->rings.rx);
    else if (gw_tile_is_leader(tile) && poll == GW_POLL_COMPLETIONS)
        queue->completed = gw_raw_in_flight(queue) ? gw_ring_filled(&queue->rings.done) : 0;
}

// The NIC's clock drifts against the host's, so the host keeps passing readings on.
GW_DEVICE_CALL void gw_raw_read_link(struct gw_mlx5_queue *mlx5) {
    mlx5->clock = mlx5->link->clocks[gw_sys_acquire(&mlx5->link->clock_generation) % 2];
    gw_mlx5_follow_doorbell(&mlx5->tx, mlx5->link);
}

// The slow path: clocks, timeouts and recovery. One thread calls it, after each step's polls.
GW_DEVICE void gw_raw_maintain(struct gw_raw_queue *queue, gw_u64 now_ns) {
    enum { LINK_INTERVAL_NS = 100000000 };
    struct gw_mlx5_queue *mlx5 = &queue->mlx5;
    if (!gw_raw_is_mlx5(queue) || !mlx5->link)
        return;
    if (now_ns - mlx5->link_read_ns >= LINK_INTERVAL_NS) {
        mlx5->link_read_ns = now_ns;
        gw_raw_read_link(mlx5);
    }
    gw_mlx5_watch_sender(&mlx5->tx, &mlx5->link->stalled, now_ns);
    queue->stalled = mlx5->tx.stalled;
    if (mlx5->rx.error_next)
        gw_mlx5_recover_receiver(&mlx5->rx, &mlx5->link->receive);
    if (mlx5->tx.error_next)
        gw_mlx5_recover_sender(&mlx5->tx, mlx5->link);
}

// Loads the slot of the i-th waiting frame, if it is `wanted`. It has no branch, so that a thread
// can load several slots before it waits for the first.
GW_DEVICE struct gw_rx_slot gw_raw_load_slot(const struct gw_raw_queue *queue, gw_u32 i,
                                             bool wanted) {
    bool mlx5 = gw_raw_is_mlx5(queue);
    const gw_u64 *last = mlx5 ? &gw_cq_entry(&queue->mlx5.rx.cq, i)->time
                              : &GW_RING_SLOT(&queue->rings.rx, struct gw_vec16, i)->low;
    return (struct gw_rx_slot){.last = gw_sys_load_vec16_if(wanted, last),
                               .before = gw_sys_load_u64_if(wanted && mlx5, last - mlx5)};
}

GW_DEVICE struct gw_rx_descriptor gw_raw_receive(const struct gw_raw_queue *queue, gw_u32 i,
                                                 struct gw_rx_slot slot, gw_u64 now) {
    if (gw_raw_is_mlx5(queue))
        return gw_mlx5_receive(&queue->mlx5, i, slot, now);
    return queue->format == GW_FORMAT_XDP ? gw_xdp_receive(&queue->xdp, slot.last, now)
                                          : gw_plain_receive(slot.last, now);
}

GW_DEVICE bool gw_raw_cannot_reach(const struct gw_raw_queue *queue, gw_u64 buffer) {
    return queue->dma.copies && (buffer < queue->dma.begin || buffer >= queue->dma.end);
}

// A ConnectX's receive buffers are posted in order, so one that a stalled queue held would stop
// them all. That queue has only its first slot in use, so the copy may run on into the next ones.
GW_DEVICE bool gw_raw_must_copy(const struct gw_raw_queue *queue, gw_u64 buffer) {
    return queue->stalled || gw_raw_cannot_reach(queue, buffer);
}

GW_DEVICE gw_u64 gw_raw_bounce_slot(const struct gw_raw_queue *queue, gw_u32 i) {
    gw_u32 slot = gw_raw_is_mlx5(queue) ? gw_mlx5_send_slot(&queue->mlx5.tx, i)
                                        : GW_RING_INDEX(&queue->rings.tx, i);
    return queue->dma.bounce + (gw_u64)slot * queue->dma.slot_bytes;
}

// Sends the i-th of this step's `count` frames.
GW_DEVICE void gw_raw_send(const struct gw_raw_queue *queue, gw_u32 i, gw_u32 count,
                           struct gw_tx_descriptor frame) {
    if (gw_raw_is_mlx5(queue))
        gw_mlx5_send(&queue->mlx5, i, count, frame);
    else if (queue->format == GW_FORMAT_XDP)
        gw_xdp_send(&queue->xdp, i, frame);
    else
        gw_plain_send(&queue->plain, i, frame);
}

// Loads the i-th completed send's entry, if it is `wanted`. See gw_raw_load_slot.
GW_DEVICE gw_u64 gw_raw_load_sent(const struct gw_raw_queue *queue, gw_u32 i, bool wanted) {
    const gw_u64 *entry = gw_raw_is_mlx5(queue) ? gw_mlx5_sent_buffer(&queue->mlx5.tx, i)
                          : queue->format == GW_FORMAT_PLAIN
                              ? gw_plain_sent_buffer(&queue->plain, i)
                              : GW_RING_SLOT(&queue->rings.done, gw_u64, i);
    return gw_sys_load_u64_if(wanted, entry);
}

GW_DEVICE gw_u64 gw_raw_sent_buffer(const struct gw_raw_queue *queue, gw_u64 entry) {
    return queue->format == GW_FORMAT_XDP ? queue->xdp.umem + entry : entry;
}

GW_DEVICE bool gw_raw_owns(const struct gw_raw_queue *queue, gw_u64 buffer) {
    return buffer >= queue->buffers_begin && buffer < queue->buffers_end;
}

// Releases the i-th of this step's buffers.
GW_DEVICE void gw_raw_release_at(struct gw_raw_queue *queue, gw_u32 i, gw_u64 buffer) {
    if (gw_raw_is_mlx5(queue))
        gw_mlx5_release(&queue->mlx5.rx, buffer);
    else if (queue->format == GW_FORMAT_XDP)
        gw_xdp_release(&queue->xdp, i, buffer);
    else
        gw_plain_release(&queue->plain, i, buffer);
}

GW_DEVICE void gw_raw_release(struct gw_raw_queue *queue, gw_u64 buffer) {
    gw_raw_release_at(queue, gw_block_atomic_add(&queue->pending.released, 1), buffer);
}

// This and gw_raw_advance publish what the step has done. One thread calls them, after a barrier
// and a release fence: this for all queues, and then gw_raw_advance for all. So a worker that dies
// in between loses buffers, but leaves none on two rings.
GW_DEVICE void gw_raw_advance_consumers(struct gw_raw_queue *queue) {
    queue->received += queue->pending.received;
    if (gw_raw_is_mlx5(queue))
        return;
    queue->rings.rx.next += queue->pending.received;
    queue->rings.done.next += queue->pending.reclaimed;
    gw_ring_publish(&queue->rings.rx, queue->rings.rx.consumer);
    gw_ring_publish(&queue->rings.done, queue->rings.done.consumer);
}

GW_DEVICE void gw_raw_advance(struct gw_raw_queue *queue) {
    struct gw_raw_progress *pending = &queue->pending;
    if (gw_raw_is_mlx5(queue)) {
        gw_mlx5_advance_sender(&queue->mlx5.tx, pending->sent, pending->reclaimed);
        gw_mlx5_advance_receiver(&queue->mlx5.rx, pending->received, pending->released);
    } else {
        queue->rings.tx.next += pending->sent;
        queue->rings.free.next += pending->released;
        gw_ring_publish(&queue->rings.tx, queue->rings.tx.producer);
        gw_ring_publish(&queue->rings.free, queue->rings.free.producer);
    }
    pending->received = pending->sent = pending->reclaimed = pending->released = 0;
}

// Takes the place of both, in a block that only sends.
GW_DEVICE void gw_raw_advance_sender(struct gw_raw_queue *queue) {
    struct gw_raw_progress *pending = &queue->pending;
    if (gw_raw_is_mlx5(queue)) {
        gw_mlx5_advance_sender(&queue->mlx5.tx, pending->sent, pending->reclaimed);
    } else {
        queue->rings.done.next += pending->reclaimed;
        queue->rings.tx.next += pending->sent;
        gw_ring_publish(&queue->rings.done, queue->rings.done.consumer);
        gw_ring_publish(&queue->rings.tx, queue->rings.tx.producer);
    }
    pending->sent = pending->reclaimed = 0;
}
