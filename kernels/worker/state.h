// A worker's state, which all of its threads share.
#pragma once

#include "kernels/batch/staging.h"
#include "kernels/rules/stage.h"
#include "kernels/tx/io.h"
#include "kernels/worker/channel.h"

enum step {
    STEP_IDLE,
    STEP_BUSY,
    STEP_LAST,
};

// The leader's choices for one step, which all threads then follow.
struct step_plan {
    u32 step;
    u32 source; // the queue, or the input, to take from
    u32 count;  // at most this many packets
    bool reclaim;
    bool ends; // a part passes on that it has drained
    bool publish_counters;
    bool switches;  // after this step
    u32 generation; // to switch to
    struct queue_bits egress;
};

// Shared by the threads: in shared memory on the GPU.
struct worker {
    struct step_plan plan;
    struct stage_context context;
    struct staging staging;
    u32 command;
    u32 generation;
    u32 wanted_generation, wanted_before_poll;
    u32 confirmed_generation;
    u32 beats;
    u64 latency[LATENCY_PARTS];
    u64 *published_counters;
    u32 batch_limit;
    bool counters_changed;
    bool ended; // a part has passed on its last burst
    u64 now_ns, started_ns, command_read_ns, published_ns;
    struct batch batch;

    // From struct worker_config.
    u32 role;
    u32 input_count, output_count;
    struct channel inputs[MAX_PROCESSORS], outputs[MAX_PROCESSORS];
    struct worker_link *link;
    u64 lifetime_ns;
    struct engine_state engine_state;
    struct taps taps;
    struct io io; // must be last, because a GPU cuts its array of queues short
};
