// The state that the engine's files share.
#pragma once

#include "daemon/engine/block_rings.h"
#include "daemon/engine/connections.h"
#include "daemon/engine/engine.h"
#include "daemon/engine/restore.h"
#include "daemon/engine/state.h"

// A worker's count of heartbeats at the last check, and how long it has been unchanged.
struct heartbeat {
    u32 beats;
    u64 silent_ns;
};

// The count of a CPU's flows, which goes through the table a step at a time.
enum { COUNT_STEP_BUCKETS = 4096 };

struct flow_counter {
    struct flow_counts last;
    u32 so_far;
    u32 next_bucket;
    u64 due_ns; // 0 during the first count
};

struct engine {
    const struct device *device;
    struct layout layout; // the device's, with the number of processors settled
    struct queue_map *queue_map;
    struct worker_config *configs; // of every worker, or of every part
    u32 config_count;
    struct backend gpu, cpu;
    struct region supervision;    // the workers' links, the watchdog's, then layout_memory.host
    struct region parts_memory;   // layout_memory.device
    struct worker_link *watchdog; // NULL if there is none
    enum engine_mode mode;
    struct block_rings block_rings;
    struct connections connections;

    // See flows.h.
    struct state_shape state_shape;
    struct region state_memory; // on the device
    bool sized_for_flows;       // the first program had flows
    bool uses_flows;            // this program or an earlier one
    struct flow_counter flow_counts;
    struct mirror_file mirror;
    bool mirror_is_made, mirror_is_pinned;
    const struct saved_flows *saved; // to restore; NULL for none
    struct saved_flows inherited;    // from a failed engine
    struct engine *predecessor;
    struct region successors_memory;
    struct mirror_file successors_mirror;
    bool successors_mirror_is_made;
    struct thread preparer;

    // See programs.c.
    const struct program *program, *next_program;
    u32 generation;
    u32 command;
    bool switching;
    bool halted;
    struct region published[2];
    struct vector mappings;           // of struct region: `published`, and any that it outgrew
    u64 tails[TAIL_SIZES], tail_size; // see struct flow_table
    u64 *earlier_counts;              // for each worker, what earlier programs and engines counted
    u64 *next_counts; // replaces earlier_counts at the switch, which must not allocate
    struct worker_stats *earlier_stats;

    struct heartbeat *heartbeats;
    u64 heartbeats_checked_ns;
};

// Writes the command, and the generation to run, to each worker's link.
void engine_send_commands(struct engine *engine);

// Loads the program into the memory of that generation, on both backends.
bool engine_load(struct engine *engine, const struct program *program, u32 generation,
                 struct error *error);
