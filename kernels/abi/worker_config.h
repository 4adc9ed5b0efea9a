// What the host hands a worker at its start. The worker only reads it.
#pragma once

#include "gpuwire/device/queue.h"
#include "gpuwire/device/semaphore.h"
#include "kernels/abi/engine_state.h"
#include "kernels/abi/schedule.h"
#include "kernels/abi/taps.h"
#include "kernels/abi/worker_link.h"

// Holds the longest frame with its alignment and padding, and at least any GPU's shared memory.
enum { WORKER_SPACE_BYTES = MAX_FRAME_BYTES + 64 };

enum { NO_MTU = MAX_FRAME_BYTES };

struct egress {
    u32 queue;
    u32 mtu;
};

// A fused worker does everything. See kernels/worker/channel.h for the other roles.
enum role { ROLE_FUSED, ROLE_RECEIVER, ROLE_PROCESSOR, ROLE_SENDER, ROLE_WATCHDOG };

struct worker_config {
    // From the ports.
    struct egress egress[MAX_PORTS];
    const struct port_states *port_states; // NULL where the ports never change
    struct schedules_config schedules;
    struct taps_config taps;
    u32 repeatable; // the same input must get the same verdicts on any device

    // From the layout.
    u32 worker; // the worker's number, which all of its parts share
    u32 role;
    u32 input_count, output_count;
    struct semaphore inputs[MAX_PROCESSORS], outputs[MAX_PROCESSORS];

    // From the engine.
    struct engine_state engine_state;
    u8 *scratch;                 // WORKER_SPACE_BYTES, in the memory nearest to the worker
    u8 *spill;                   // the same, for a frame too long to stage in shared memory
    struct turnstile *turnstile; // NULL unless a GPU reads frames across PCIe
    struct worker_link *link;
    u64 lifetime_ns; // after which the worker gives up; 0 for none

    // From the ports.
    u32 queue_count;
    u32 described_queues; // differs for a processor, which reads their limits but drives none
    struct queue queues[MAX_WORKER_QUEUES];
};
