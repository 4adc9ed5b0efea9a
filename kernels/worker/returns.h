// Where the receiver and the sender are apart, the sender passes the buffers that are free again to
// the receiver through a semaphore. This is either end of it, with the slot that it is working on.
#pragma once

#include "gpuwire/device/semaphore.h"
#include "kernels/abi/reorder.h"

enum { RETURNED_BUFFERS = 8192 };

struct returns_header {
    u32 count;
    u32 last; // the sender has drained
};

struct returns_slot {
    struct returns_header header __attribute__((aligned(128)));
    u64 buffers[RETURNED_BUFFERS] __attribute__((aligned(128)));
};

enum { RETURNS_SLOT_BYTES = sizeof(struct gw_semaphore_state) + sizeof(struct returns_slot) };

struct returns {
    struct gw_raw_semaphore semaphore;
    struct returns_header header; // of the open slot; the sender updates it as it adds buffers
    bool open;                    // this end owns the current slot
};

// The most buffers in a slot.
DEVICE u32 returns_capacity(const struct reorder *reorder) {
    return min_u32(RETURNED_BUFFERS, reorder->mask + 1);
}

DEVICE struct returns_slot *returns_slot_of(const struct returns *returns) {
    return (struct returns_slot *)gw_raw_semaphore_payload(&returns->semaphore);
}

DEVICE bool returns_are_ready(const struct returns *returns) {
    return returns->open || gw_raw_semaphore_is_ready(&returns->semaphore);
}

DEVICE void returns_poll_as_receiver(struct returns *returns) {
    if (returns->open || !gw_raw_semaphore_is_ready(&returns->semaphore))
        return;
    returns->header = returns_slot_of(returns)->header;
    returns->open = true;
}

DEVICE void returns_poll_as_sender(struct returns *returns) {
    if (returns->open || !gw_raw_semaphore_is_free(&returns->semaphore))
        return;
    returns->header = (struct returns_header){0};
    returns->open = true;
}

DEVICE void returns_add(struct returns *returns, u64 buffer) {
    returns_slot_of(returns)->buffers[block_atomic_add(&returns->header.count, 1)] = buffer;
}

// Writes the slot's header, which must come before the release fence.
DEVICE void returns_seal(const struct returns *returns) {
    returns_slot_of(returns)->header = returns->header;
}

// This and returns_release must come after the release fence.
DEVICE void returns_post(struct returns *returns) {
    gw_raw_semaphore_post(&returns->semaphore);
    returns->open = false;
}

DEVICE void returns_release(struct returns *returns) {
    gw_raw_semaphore_release(&returns->semaphore);
    returns->open = false;
}
