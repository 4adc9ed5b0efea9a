// A traffic generator: threads that act as the NIC of plain queues. They offer frames, take what is
// sent, and measure the latency.
#pragma once

#include "daemon/engine/engine.h"
#include "daemon/ports/plain/host_end.h"
#include "tools/bench/traffic.h"
#include "tools/bench/trial.h"

enum { LOAD_RX_SLOTS = 16384, LOAD_TX_SLOTS = 8192, LOAD_FREE_SLOTS = 32768 };

struct __attribute__((aligned(128))) load_queue {
    struct traffic traffic;
    struct host_end end;
    u64 *due_ns; // for each slot of the buffers, when its frame was meant to arrive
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
    bool time_returns; // nothing is sent, so latency is timed to a buffer's return
};

// Set `model`, `port` and the two counts first. Call load_free even after a failure.
bool load_create(struct load *load, struct error *error);
void load_free(struct load *load);

// Fails if the engine does, or stops returning buffers.
bool load_run(struct load *load, struct engine *engine, struct trial *trial, struct error *error);
