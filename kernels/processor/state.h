// A processor's state, in shared memory on a GPU. Its area for packets follows it.
#pragma once

#include "kernels/batch/slots.h"
#include "kernels/processor/control.h"
#include "kernels/processor/convoy.h"
#include "kernels/processor/ordering.h"

enum { MOST_WARPS = WORKER_THREADS / 32 };

// See upkeep.h.
struct upkeep {
    u32 generation; // of the oldest program that may be in use
    u32 prepared;   // of the newest
    u32 announced;  // the newest that the host knows to be ready
    bool retiring;  // the oldest has no packet left, so the counters being published are final
    u32 to_publish; // the counters that are left of the current pass
    u32 passes_due;
    u32 steps_seen[MOST_WARPS];
};

// See owner.h.
struct owner {
    bool uses_flows;           // any program so far
    bool turn_goes_on;         // after the last route that it has taken
    u32 next_seqn;             // of the first route that it has yet to take
    u32 parity;                // of the program whose packets it takes
    u32 stop;                  // where the routes that are being read end
    u32 seqns[WORKER_THREADS]; // of the packets that it has taken
    struct block_scratch block_scratch;
    union {
        u32 sums[WORKER_THREADS]; // while it takes them
#if WARP_LANES > 1
        struct ordering ordering;
#endif
    };
};

#if WARP_LANES > 1

// See reader_batch.h.
struct reader_batch {
    u32 count;
    struct burst_word bursts[MOST_WARPS]; // by warp, from the second on
    u32 message_count, messages_taken;
    u16 messages[MOST_WARPS * MOST_PREPARSED]; // the burst, and below it the packet
};

#endif

// From the first warp to the others.
enum warp_command { WARPS_RUN, WARPS_LOAD_SUFFIXES, WARPS_STOP };

struct processor {
    struct control control;
    struct reorder reorder;
    u32 index;
    u32 command;           // an enum warp_command
    u32 tickets;           // the bursts that its warps have claimed
    u32 steps[MOST_WARPS]; // for each warp, twice the steps that it has made, plus 1 during one
    struct running_program programs[2]; // by the parity of their generation
    struct suffix_filter suffixes;      // of both programs
#if WARP_LANES > 1
    struct reader_batch batch;
#endif
    struct convoy convoy;
    struct upkeep upkeep;
    struct owner owner;
};

// The host compiles a smaller `struct owner` than a GPU does, so it cannot use `sizeof`. No SHARED
// pointer may lead to the first byte of shared memory.
enum { PROCESSOR_OFFSET = VEC16_BYTES, PROCESSOR_BYTES = 15 * 1024 };

static_assert(PROCESSOR_OFFSET + sizeof(struct processor) <= PROCESSOR_BYTES, "raise it");

// What a packet takes of the area, beside its frame or the copy of its flow.
enum { RECORD_BYTES = sizeof(struct packet) + sizeof(struct flow_task) };

DEVICE struct burst burst_in(u8 *area, u32 count) {
    return (struct burst){.packets = (struct packet *)area,
                          .tasks = (struct flow_task *)(area + count * sizeof(struct packet)),
                          .count = count};
}

#if WARP_LANES > 1

// How many records a warp has room for beside a search.
DEVICE u32 searched_burst_packets(const struct reorder *reorder) {
    return (reorder->warp_bytes - sizeof(struct piece_copies)) / RECORD_BYTES;
}

#endif

// The readers' warps and their suffix filter share it. An owner has all of it.
DEVICE u32 processor_area_bytes(const struct reorder *reorder) {
    return (warp_count() - 1) * reorder->warp_bytes + reorder->suffix_words * sizeof(u32);
}

DEVICE bool processor_reads(const struct processor *processor) {
    return processor->index < processor->reorder.readers;
}

DEVICE bool processor_owns(const struct processor *processor) {
    return processor->index >= processor->reorder.processors - processor->reorder.owners;
}
