// In the split and cpu_receive layouts a worker is several parts, joined by semaphores:
//
//     receiver ──► processors ──► sender ──► receiver (the buffers that are free again)
//
// A channel is one end of such a semaphore, with the slot that it is working on.
#pragma once

#include "kernels/packet.h"
#include "kernels/semaphore.h"

enum { PARCEL_PACKETS = GPU_LANES, PARCEL_BUFFERS = 4 * PARCEL_PACKETS };

struct parcel_label {
    u32 count;
    u32 can_wait;   // it holds packets from a source that can
    u32 last;       // its producer has drained, and sends no more
    u32 generation; // of the program that judged them
    u32 taken_ns;   // when the first left its ring
};

struct parcel {
    struct parcel_label label __attribute__((aligned(128)));
    union __attribute__((aligned(128))) {
        struct packet packets[PARCEL_PACKETS];
        u64 buffers[PARCEL_BUFFERS];
    };
};

enum { CHANNEL_SLOT_BYTES = sizeof(struct semaphore_state) + sizeof(struct parcel) };

struct channel {
    struct semaphore semaphore;
    struct parcel_label
        label; // of the parcel in hand; a producer's is that of what it holds so far
    u32 taken; // by a consumer
    bool open; // a parcel is in hand
};

DEVICE struct parcel *channel_parcel(const struct channel *channel) {
    return (struct parcel *)semaphore_payload(&channel->semaphore);
}

DEVICE void channel_poll_input(struct channel *input) {
    if (input->open || !semaphore_is_ready(&input->semaphore))
        return;
    input->label = channel_parcel(input)->label;
    input->taken = 0;
    input->open = true;
}

DEVICE void channel_poll_output(struct channel *output) {
    struct parcel_label empty = {0, false, false, 0, 0};
    if (output->open || !semaphore_is_free(&output->semaphore))
        return;
    output->label = empty;
    output->open = true;
}

DEVICE u32 channel_left(const struct channel *input) {
    return input->open ? input->label.count - input->taken : 0;
}

// Before the release fence.
DEVICE void channel_seal(const struct channel *output) {
    channel_parcel(output)->label = output->label;
}

// These two after it.
DEVICE void channel_post(struct channel *output) {
    semaphore_post(&output->semaphore);
    output->open = false;
}

// Returns whether that was the rest of the parcel.
DEVICE bool channel_take(struct channel *input, u32 count) {
    input->taken += count;
    input->open = input->taken < input->label.count;
    if (!input->open)
        semaphore_give_back(&input->semaphore);
    return !input->open;
}

// Word by word, so that neighbouring lanes touch neighbouring addresses. It ends in a barrier.
DEVICE void copy_packets(struct packet *to, const struct packet *from, u32 count) {
#ifdef __CUDACC__
    FOR_EACH_LANE (i, count * sizeof(struct packet) / sizeof(u64))
        ((u64 *)to)[i] = ((const u64 *)from)[i];
#else
    memcpy(to, from, count * sizeof *to);
#endif
    lanes_sync();
}
