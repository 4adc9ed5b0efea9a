// In the split and cpu_receive layouts a worker is several parts, joined by semaphores:
//
//     receiver ──► processors ──► sender ──► receiver (the buffers that are free again)
//
// A channel is one end of such a semaphore, with the slot that it is working on.
#pragma once

#include "gpuwire/device/semaphore.h"
#include "kernels/abi/packet.h"

enum { BURST_PACKETS = WORKER_THREADS, BURST_BUFFERS = 4 * BURST_PACKETS };

struct burst_header {
    u32 count;
    u32 can_wait;   // it holds packets from a source that can wait
    u32 last;       // its producer has drained, and sends no more
    u32 generation; // of the program that processed the packets
    u32 taken_ns;   // when the first packet left its receive ring
};

struct burst {
    struct burst_header header __attribute__((aligned(128)));
    union __attribute__((aligned(128))) {
        struct packet packets[BURST_PACKETS];
        u64 buffers[BURST_BUFFERS];
    };
};

enum { CHANNEL_SLOT_BYTES = sizeof(struct semaphore_state) + sizeof(struct burst) };

struct channel {
    struct semaphore semaphore;
    struct burst_header header; // of the open burst; a producer updates it as it adds packets
    u32 taken;                  // by a consumer
    bool open;                  // this end owns the current slot
};

DEVICE struct burst *channel_burst(const struct channel *channel) {
    return (struct burst *)semaphore_payload(&channel->semaphore);
}

DEVICE void channel_poll_input(struct channel *input) {
    if (input->open || !semaphore_is_ready(&input->semaphore))
        return;
    input->header = channel_burst(input)->header;
    input->taken = 0;
    input->open = true;
}

DEVICE void channel_poll_output(struct channel *output) {
    if (output->open || !semaphore_is_free(&output->semaphore))
        return;
    output->header = (struct burst_header){0};
    output->open = true;
}

DEVICE u32 channel_left(const struct channel *input) {
    return input->open ? input->header.count - input->taken : 0;
}

// Writes the burst's header, which must come before the release fence.
DEVICE void channel_seal(const struct channel *output) {
    channel_burst(output)->header = output->header;
}

// This and channel_take must come after the release fence.
DEVICE void channel_post(struct channel *output) {
    semaphore_post(&output->semaphore);
    output->open = false;
}

// Returns whether that was the rest of the burst.
DEVICE bool channel_take(struct channel *input, u32 count) {
    input->taken += count;
    input->open = input->taken < input->header.count;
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
