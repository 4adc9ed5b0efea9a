// The state of the part of a worker that drives its queues: the receiver, the sender, or both.
#pragma once

#include "kernels/batch/batch.h"
#include "kernels/batch/slots.h"
#include "kernels/observe/taps.h"
#include "kernels/processor/control.h"
#include "kernels/tx/io.h"
#include "kernels/worker/returns.h"

// A GPU takes microseconds for a step, even an idle one. So while little is going on, it waits for
// the one thing that can happen next in a loop of its own; see wait.h.
enum step_wait { WAIT_NONE, WAIT_FOR_ARRIVAL, WAIT_FOR_RESULT };

// The leader's choices for one step, which all threads then follow.
struct step_plan {
    u32 step;
    u32 source;       // the queue to receive from
    u32 to_receive;   // so many packets
    u32 to_retire;    // at most so many
    u32 wait;         // an enum step_wait
    u32 wait_endings; // how many warps have ended that wait
    u32 has_taken;    // the wait has submitted its lone packet already
    bool reclaim;
    bool ends; // a sender tells its receiver that it has drained
    bool publish_counters;
    bool switches;        // to the epoch's program, after this step
    bool has_short_steps; // after it; see short_steps.h
    struct queue_bits egress;
};

// What the threads work out together during a step.
struct step_sums {
    u32 received_bytes;
    u32 ready;        // the results that have been written, from the first on
    u32 plain;        // those of them that need nothing but their descriptor, from the first on
    u32 egress_ports; // a bit for each that any of them is for
};

// A round ends when the packets that were in flight at its start have been retired.
struct round {
    u64 previous_ns, start_ns; // when the last round began, and this one
    u32 end_seqn;
    bool has_end;
};

// How a connection that has no packet in flight gets its owner; see turns.h.
enum ownership {
    OWNED_BY_HASH,  // it always has the same
    OWNED_BY_LEASE, // it leases that same one; see processor/leases.h
    OWNED_IN_TURN,  // it leases one of those whose turn it is
};

struct turns {
    u32 ownership;    // an enum ownership
    u32 first_owner;  // of the next turn
    u32 passed_on_ns; // when the last turn began

    u64 checked_ns;
    u32 checked_seqn; // the next to be submitted at that time
    u32 good_checks;  // in a row, with leases or without
    u32 patience;     // so many end OWNED_BY_HASH
    bool was_idle;    // before the last check

    bool holds; // the burst that starts at `held_seqn` waits for all earlier packets
    u32 held_seqn, held_number;
    u64 held_word; // 0 until there is such a burst
};

// A sender's, since its last full step.
struct short_steps {
    u32 count;
    u32 reclaimed_seqn; // the next to be retired when it last reclaimed
};

// Shared by the threads: in shared memory on the GPU.
struct worker {
    struct step_plan plan;
    struct step_sums sums;
    struct control control;
    struct running_program running;
    u32 role;
    bool counters_changed;
    u64 latency[LATENCY_PARTS];

    // The receiver's, which a sender on its own polls from `reorder.indices`.
    u32 submitted;
    struct epoch epoch;
    // The sender's, which a receiver on its own polls from there.
    struct progress progress;
    u32 sender_generation;
    u32 watched;

    const struct gw_raw_queue *polled_ahead; // its arrivals are known for the next step; or NULL
    u32 bursts;                              // that the receiver has made
    u32 likely_egress;                       // that of the last lone packet
    bool has_sent_lone;
    u32 least_capacity; // among the receive rings
    u32 queues_watched; // the WATCH_* bits that sending needs
    struct turns turns;
    struct short_steps short_steps;
    struct round round; // only with tensors
    struct reorder reorder;
    struct returns returns;
    struct taps taps;
    struct io io;
    struct batch batch;
#if WARP_LANES == 1
    struct flow_task tasks[BATCH_SIZE]; // if it runs the stages itself
#endif
};

DEVICE bool worker_receives(const struct worker *worker) {
    return worker->role != ROLE_SENDER;
}

DEVICE bool worker_sends(const struct worker *worker) {
    return worker->role != ROLE_RECEIVER;
}

// A fused CPU thread takes each batch through the stages itself.
DEVICE bool worker_runs_stages(const struct worker *worker) {
    return WARP_LANES == 1 && !worker->reorder.processors;
}

DEVICE u32 worker_in_flight(const struct worker *worker) {
    return worker->submitted - worker->progress.retired;
}
