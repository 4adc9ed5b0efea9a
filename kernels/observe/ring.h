// A worker's end of a tap's ring. A record that finds no room is counted as lost, and never waits.
// Threads reserve their places in no particular order, so the host sorts each batch.
#pragma once

#include "kernels/abi/taps.h"
#include "kernels/util/bytes.h"

struct tap_ring {
    struct ring ring; // of vec16s; no slots where the tap is absent
    u32 room;
    u32 claimed; // in this step, which may exceed the room
    u32 kept;    // if so, the claims that fitted
    u32 lost;    // in this step
    u64 lost_before;
};

#define TAP_NO_ROOM (~0U)

DEVICE void tap_ring_resume(struct tap_ring *tap) {
    ring_resume(&tap->ring, tap->ring.producer);
    tap->room = ring_room(&tap->ring);
    tap->lost_before = sys_load_u64(&tap_indices_of(&tap->ring)->lost);
}

// The host's index lies across PCIe, and matters only once the known room runs low.
DEVICE bool tap_ring_runs_low(const struct tap_ring *tap) {
    return tap->room < tap->ring.mask - tap->ring.mask / 8;
}

DEVICE struct tap_head tap_head_of(const struct tap_ring *tap, const struct packet *packet,
                                   u32 generation, u32 subject, u32 snap_length) {
    struct tap_head head;
    head.batch = tap->ring.next;
    head.order = (u32)(u64)packet;
    head.subject = subject;
    head.generation = generation;
    head.frame_bytes = min_u32(packet->length, snap_length);
    head.wire_length = max_u32(packet->wire_length, packet->length);
    head.skew = (u64)packet->data % VEC16_BYTES;
    head.port = packet->port;
    head.time_ns = packet->time_ns;
    head.link = packet->link;
    head.vectors = TAP_HEAD_VECTORS + tap_frame_vectors(&head);
    return head;
}

// Returns the record's place. Claims only grow, so just one of them crosses the end of the room.
DEVICE u32 tap_reserve(struct tap_ring *tap, u32 vectors, u32 worth) {
    u32 at = block_atomic_add(&tap->claimed, vectors);
    if (at + vectors <= tap->room)
        return at;
    if (at <= tap->room)
        tap->kept = at;
    block_atomic_add(&tap->lost, worth);
    return TAP_NO_ROOM;
}

// `from` lies on a vec16's boundary.
DEVICE void tap_put(const struct tap_ring *tap, u32 at, const void *from, u32 vectors,
                    struct tile tile) {
    for (u32 g = tile.lane; g < vectors; g += tile.width) {
        struct vec16 vec16;
        bytes_copy(&vec16, __builtin_assume_aligned((const struct vec16 *)from + g, VEC16_BYTES),
                   VEC16_BYTES);
        sys_store_vec16(RING_SLOT(&tap->ring, struct vec16, at + g), vec16);
    }
}

DEVICE void tap_put_head_and_frame(const struct tap_ring *tap, u32 at, const struct tap_head *head,
                                   const struct packet *packet, struct tile tile) {
    tap_put(tap, at, head, TAP_HEAD_VECTORS, tile);
    tap_put(tap, at + TAP_HEAD_VECTORS, packet->data - head->skew, tap_frame_vectors(head), tile);
}

// One thread calls it, after a barrier and a release fence.
DEVICE void tap_ring_advance(struct tap_ring *tap) {
    u32 used = tap->claimed <= tap->room ? tap->claimed : tap->kept;
    tap->ring.next += used;
    tap->room -= used;
    tap->lost_before += tap->lost;
    if (tap->lost)
        sys_store_u64(&tap_indices_of(&tap->ring)->lost, tap->lost_before);
    tap->claimed = tap->lost = 0;
    ring_publish(&tap->ring, tap->ring.producer);
}
