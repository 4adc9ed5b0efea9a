// One end of a single-producer, single-consumer ring whose 32-bit indices run freely and wrap.
#pragma once

#include "gpuwire/device/atomics.h"

struct ring {
    u32 *producer, *consumer;
    void *slots;
    u32 mask;      // slots - 1
    u32 next;      // this end's index
    u32 published; // the last value of `next` that the other end was told
};

#define RING_INDEX(ring, ahead) (((ring)->next + (ahead)) & (ring)->mask)
#define RING_SLOT(ring, type, ahead) ((type *)(ring)->slots + RING_INDEX(ring, ahead))

DEVICE void ring_resume(struct ring *ring, const u32 *index) {
    ring->next = ring->published = sys_acquire(index);
}

DEVICE u32 ring_filled(const struct ring *ring) {
    return sys_acquire(ring->producer) - ring->next;
}

DEVICE u32 ring_room(const struct ring *ring) {
    return ring->mask + 1 - (ring->next - sys_acquire(ring->consumer));
}

// Stores this end's position in `index`. It must follow a release fence.
DEVICE void ring_publish(struct ring *ring, u32 *index) {
    if (ring->published != ring->next)
        sys_store(index, ring->next);
    ring->published = ring->next;
}

// The four rings of an AF_XDP socket, which the plain format borrows. Everything needed to carry
// on is in their indices, so one engine can take over from another.
struct ring_set {
    struct ring rx;
    struct ring tx;
    struct ring done; // sent buffers
    struct ring free; // has a slot for every buffer, so it is never checked for room
};

DEVICE void ring_set_resume(struct ring_set *rings) {
    ring_resume(&rings->rx, rings->rx.consumer);
    ring_resume(&rings->tx, rings->tx.producer);
    ring_resume(&rings->done, rings->done.consumer);
    ring_resume(&rings->free, rings->free.producer);
}
