// A traffic generator: threads that act as the NIC of plain queues. They offer frames, take what is
// sent, and measure the latency. With ConnectX rings, an emulated NIC offers the same frames.
#pragma once

#include "daemon/engine/engine.h"
#include "daemon/ports/plain/host_end.h"
#include "lib/mlx5/memory.h"
#include "tools/bench/pace.h"
#include "tools/bench/quantiles.h"
#include "tools/bench/traffic.h"

// The send ring has room for all frames that are out at once, so it never holds the worker back.
// As on a real port, there are buffers for a full receive ring, a full reorder buffer and the sends
// that have yet to come back.
enum { LOAD_RX_SLOTS = 16384, LOAD_FREE_SLOTS = 65536, LOAD_TX_SLOTS = 2 * LOAD_FREE_SLOTS };

struct __attribute__((aligned(128))) load_queue {
    struct traffic traffic;
    struct host_end end;
    u32 *places; // for each slot of the buffers, the index of its frame's descriptor
    u64 *due_ns; // for each group of frames, when the first was meant to arrive
    u32 slot_shift;
    u32 max_in_flight;           // frames that may be with the engine at once
    u32 cursor;                  // the next frame to offer
    u64 offered, sent, returned; // totals, not counting lost frames
    struct pace pace;            // in this trial
};

struct load {
    const struct traffic_model *model;
    struct queue_map queue_map;
    struct region buffers;
    u32 port;
    u32 queue_count, thread_count;
    struct load_queue *queues;
    _Atomic u32 next_to_build; // the queue whose traffic no thread has begun
    bool time_returns;         // nothing is sent, so latency is timed to a buffer's return
};

// The blocks of a second kernel emulate it, or CPU threads if its queues are in host memory.
struct emulated_nic {
    struct load *load; // its traffic, and where the totals go
    struct queue_map queue_map;
    struct queue_memory queues;
    struct queue_memory frames; // the emulators' copy of the traffic, and their tables
    struct nic_job *jobs;
};

// One period of offered load, and its results.
struct trial {
    enum pace_kind pace;
    double rate; // packets a second, over all queues, for PACE_CLOCK
    double seconds;
    bool stop_at_loss;

    u64 packets, bytes, lost;
    double elapsed;   // until the last buffer returned
    double cpu_share; // of one core, that the whole process took meanwhile
    struct histogram latency;
};

static inline double trial_packet_rate(const struct trial *trial) {
    return (double)trial->packets / trial->elapsed;
}

// The queues' ticks are spread over the interval.
static inline struct pace trial_pace(const struct trial *trial, u32 queue, u32 queues) {
    struct pace pace = {.kind = trial->pace,
                        .stop_at_loss = trial->stop_at_loss,
                        .duration_ns = (u64)(trial->seconds * 1e9)};
    if (trial->pace == PACE_CLOCK) {
        pace.interval_ns = 1e9 * queues / trial->rate;
        pace.phase = (double)queue / queues;
        pace.tick_limit = (u64)(trial->seconds * 1e9 / pace.interval_ns) + 1;
    }
    return pace;
}

// Set `model`, `port` and the two counts first. Call load_free even after a failure.
bool load_create(struct load *load, struct error *error);
void load_free(struct load *load);

// Fails if the engine does, or stops returning buffers.
bool load_run(struct load *load, struct engine *engine, struct trial *trial, struct error *error);

// `gpu` is NULL for host memory. Call emulated_nic_free even after a failure.
bool emulated_nic_create(struct emulated_nic *nic, struct load *load, const struct device *gpu,
                         struct error *error);
void emulated_nic_free(struct emulated_nic *nic);
bool emulated_nic_run(struct emulated_nic *nic, struct trial *trial, struct error *error);
