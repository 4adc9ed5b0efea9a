// A worker's reorder buffer, which holds the packets between its receive and send queues.
//
//     receiver ──arrivals, bursts──► any warp of a reader ──results──► sender
//                                       │ routes             ▲
//                                       └─► the flow's owner ┘
//
// The receiver gives each packet the next sequence number, and so a slot in each of the arrays. The
// processors work on the packets in any order, and the sender retires them in their first order.
#pragma once

#include "kernels/abi/packet.h"

struct flow_task;

// Only the low bits of a sequence number travel with a packet.
enum { SEQN_BITS = 26, LEAST_REORDER_SLOTS = 128, MOST_REORDER_SLOTS = 32768 };

enum { SEQUENCER_SLOT_BYTES = 64 };

// The most packets that a warp takes at once.
enum { BURST_PACKETS = 32 };

// A packet as the receiver hands it over. Each word has the slot's tag, so that a reader can poll
// it.
struct __attribute__((aligned(16))) arrival {
    u64 buffer : 63;
    u64 first_tag : 1;
    u64 time_ns : 63;
    u64 second_tag : 1;
    u32 taken_ns; // when it left its receive ring, by the receiver's clock
    u32 length : 31;
    u32 third_tag : 1;
    u8 port;
    u8 watched; // see struct packet
    bool too_long;
    bool has_metadata;
    u32 unused : 31;
    u32 fourth_tag : 1;
};

// Each word has one writer.
struct reorder_indices {
    // Written by the receiver.
    u32 submitted __attribute__((aligned(128))); // the next sequence number
    u64 epoch;                                   // a struct epoch

    // Written by the sender.
    u64 progress __attribute__((aligned(128))); // a struct progress
    u32 sender_generation;                      // no packet of an earlier program is left
    u32 watched;                                // for new packets; 0 until the sender has begun
    u32 closed;                                 // the sender has ended
};

// The packets from `first_seqn` on belong to that generation's program, or there are no more.
struct epoch {
    u32 first_seqn;
    u32 generation : 31;
    u32 ended : 1;
};

struct progress {
    u32 retired; // the slots before this sequence number are free
    u32 limit;   // the packets before this one are sure to find room on a send ring
};

// So many that the connections in flight hardly ever meet in one.
DEVICE u32 lease_words(u32 slots) {
    return 16 * slots;
}

struct reorder {
    u32 processors;      // 0 for a CPU thread that runs the stages itself, and needs only `scratch`
    u32 readers;         // the first so many of them take the arrivals
    u32 owners;          // the last so many own the flows; see processor/processor.h
    u32 mask;            // slots - 1
    u32 frame_bytes;     // for each slot, in `frames` and in `scratch`
    u32 shared_bytes;    // that each block on a GPU is launched with
    u32 warp_bytes;      // of shared memory, for each of a processor's warps
    u32 suffix_words;    // of shared memory, for a reader's suffix filter; see search/sieve.h
    u32 turn_check_ns;   // a worker that keeps up retires each packet within it; see worker/turns.h
    u32 host_ends;       // the receiver and the sender are on the CPU, and the processors on a GPU
    u32 has_gpu_buffers; // all queues receive into GPU memory

    // Shared with the receiver or the sender, and so in host memory with `host_ends`.
    struct reorder_indices *indices;
    GLOBAL(u64) bursts;
    GLOBAL(struct vec16) arrivals; // two for each slot
    GLOBAL(struct capture_metadata) metadata;
    GLOBAL(struct vec16) results;
    GLOBAL(struct packet) finished; // only of packets whose result does not say enough

    // On the processors' device.
    GLOBAL(u32) bursts_claimed; // see processor/reader_batch.h
    GLOBAL(u32) routes;
    GLOBAL(u64) leases; // see processor/leases.h; NULL where owners take no turns
    GLOBAL(struct packet) packets;
    GLOBAL(struct flow_task) tasks;
    u8 *sequencer_slots; // see processor/sequencer.h
    u8 *frames;          // NULL on the CPU, which works on the buffers in place
    u8 *scratch;         // see stage_scratch
};
