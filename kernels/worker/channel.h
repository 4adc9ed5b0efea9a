// In the split and cpu_receive layouts a worker is several parts, joined by semaphores:
//
//     receiver ──► processors ──► sender ──► receiver (the buffers that are free again)
//
// A channel is one end of such a semaphore, with the slot that it is working on.
#pragma once

#include "gpuwire/device/semaphore.h"
#include "kernels/abi/packet.h"

enum { BURST_PACKETS = WORKER_THREADS, BURST_BUFFERS = 4 * BURST_PACKETS };

struct burst_label {
    u32 count;
    u32 can_wait;   // it holds packets from a source that can
    u32 last;       // its producer has drained, and sends no more
    u32 generation; // of the program that judged them
    u32 taken_ns;   // when the first left its ring
};

struct burst {
    struct burst_label label __attribute__((aligned(128)));
    union __attribute__((aligned(128))) {
        struct packet packets[BURST_PACKETS];
        u64 buffers[BURST_BUFFERS];
    };
};

enum { CHANNEL_SLOT_BYTES = sizeof(struct semaphore_state) + sizeof(struct burst) };

struct channel {
    struct semaphore semaphore;
    struct burst_label label; // of the burst in hand; a producer's is that of what it holds so far
    u32 taken;                // by a consumer
    bool open;                // a burst is in hand
};

DEVICE struct burst *channel_burst(const struct channel *channel) {
    return (struct burst *)semaphore_payload(&channel->semaphore);
}

DEVICE void channel_poll_input(struct channel *input) {
    if (input->open || !semaphore_is_ready(&input->semaphore))
        return;
    input->label = channel_burst(input)->label;
    input->taken = 0;
    input->open = true;
}

DEVICE void channel_poll_output(struct channel *output) {
    struct burst_label empty = {0, false, false, 0, 0};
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
    channel_burst(output)->label = output->label;
}

// These two after it.
DEVICE void channel_post(struct channel *output) {
    semaphore_post(&output->semaphore);
    output->open = false;
}

// Returns whether that was the rest of the burst.
DEVICE bool channel_take(struct channel *input, u32 count) {
    input->taken += count;
    input->open = input->taken < input->label.count;
    if (!input->open)
        semaphore_release(&input->semaphore);
    return !input->open;
}

// Word by word, so that neighbouring threads touch neighbouring addresses. It ends in a barrier.
DEVICE void copy_packets(struct packet *to, const struct packet *from, u32 count) {
#ifdef __CUDACC__
    FOR_EACH_THREAD (i, count * sizeof(struct packet) / sizeof(u64))
        ((u64 *)to)[i] = ((const u64 *)from)[i];
#else
    memcpy(to, from, count * sizeof *to);
#endif
    block_sync();
}
