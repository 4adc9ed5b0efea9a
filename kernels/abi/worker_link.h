// The words in host memory through which the host supervises a worker. Each has one writer.
#pragma once

#include "kernels/abi/flow_table.h"
#include "kernels/abi/program.h"

enum worker_command {
    COMMAND_RUN,
    COMMAND_DRAIN, // leave once nothing is waiting or in flight
    COMMAND_STOP,
    COMMAND_TRAP, // for the watchdog
};

enum worker_state {
    WORKER_STARTING,
    WORKER_RUNNING,
    WORKER_STOPPED,
    WORKER_EXPIRED,
    WORKER_TRAPPED, // the watchdog, as ordered
};

// An order's word also says which generation of program to run, so that one read brings both.
enum { COMMAND_BITS = 8, GENERATIONS = 1 << 24 };

// A program, and what goes with it, at addresses that one worker can use.
struct loaded_program {
    u64 program, counters, published_counters;
    u64 tails[TAIL_SIZES], tail_size; // see struct flow_table
};

// Latency buckets end at 1, 2, 4, ... microseconds. After them come the rest, and the sum.
enum { LATENCY_BUCKETS = 16, LATENCY_PARTS = LATENCY_BUCKETS + 2 };

// What a worker counts whatever the program.
struct worker_stats {
    u64 latency[LATENCY_PARTS];
    u64 received[MAX_WORKER_QUEUES];
    u64 waiting[MAX_WORKER_QUEUES];
};

struct worker_link {
    // The host's.
    u32 command __attribute__((aligned(128)));
    struct loaded_program programs[2]; // for even generations and for odd ones

    // The worker's.
    u32 state __attribute__((aligned(128)));
    u32 generation;                 // it has done with earlier ones, and published their counters
    u32 beats;                      // one more for every millisecond in which it has polled
    struct flow_counts flow_counts; // the watchdog's
    struct worker_stats worker_stats;
};
