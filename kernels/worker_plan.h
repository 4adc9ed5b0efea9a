// What the host hands a worker, and the words through which it then supervises it.
#pragma once

#include "kernels/common.h"
#include "kernels/events.h"
#include "kernels/parts/channel.h"
#include "kernels/program.h"
#include "kernels/queues/queue.h"
#include "kernels/schedule/line.h"

enum worker_order {
    ORDER_RUN,
    ORDER_DRAIN, // leave once nothing is waiting or in flight
    ORDER_STOP,
};

enum worker_state { WORKER_STARTING, WORKER_RUNNING, WORKER_STOPPED, WORKER_EXPIRED };

// In host memory. The host writes the first word, the worker the second.
struct worker_link {
    u32 order __attribute__((aligned(128)));
    u32 state __attribute__((aligned(128)));
};

// Holds the longest frame with its alignment and padding, and at least any GPU's shared memory.
enum { WORKER_SPACE_BYTES = MAX_FRAME_BYTES + 64 };

enum { NO_MTU = MAX_FRAME_BYTES };

struct egress {
    u32 queue;
    u32 mtu;
};

// A fused worker does everything. See parts/channel.h for the others.
enum role { ROLE_FUSED, ROLE_RECEIVER, ROLE_PROCESSOR, ROLE_SENDER };

struct worker_plan {
    // From the ports.
    u32 queue_count;
    struct queue queues[MAX_WORKER_QUEUES];
    struct egress egress[MAX_PORTS];
    struct schedules schedules;
    struct event_rings events;
    u32 repeatable; // the same input must get the same verdicts on any device

    // From the layout.
    u32 worker; // that it is, or is a part of
    u32 role;
    u32 input_count, output_count;
    struct channel inputs[MAX_PROCESSORS], outputs[MAX_PROCESSORS];

    // From the engine, in the memory nearest to the worker.
    const struct program *program;
    struct common_state common;
    u64 *counters;
    u8 *scratch; // WORKER_SPACE_BYTES
    u8 *spill;   // the same, for a frame too long to stage in shared memory

    // From the engine, in host memory.
    struct worker_link *link;
    u64 *published_counters;
    u64 lifetime_ns; // after which the worker gives up; 0 for none
};
