// Threads that play the NIC: they offer frames, take what is sent, and time the difference.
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
    u32 most_away;               // of its frames at once
    u32 cursor;                  // the next frame to offer
    u64 offered, sent, returned; // since the start, without the lost
    struct pace pace;            // in this trial
};

struct load {
    const struct traffic_model *model;
    struct queue_map queue_map;
    struct region buffers;
    u32 port;
    u32 queue_count, thread_count;
    struct load_queue *queues;
    bool time_returns; // nothing is sent, so a packet's way ends when its buffer returns
};

// With the model, the port and the counts set. Call load_free even after a failure.
bool load_create(struct load *load, struct error *error);
void load_free(struct load *load);

// Fails if the engine does, or stops returning buffers.
bool load_run(struct load *load, struct engine *engine, struct trial *trial, struct error *error);
