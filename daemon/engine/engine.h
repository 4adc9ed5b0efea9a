// Runs a program's workers on a device, and supervises them.
#pragma once

#include "daemon/base/sample.h"
#include "daemon/engine/device.h"
#include "daemon/engine/mirror_file.h"

struct engine;

// Returns once every worker is polling, or NULL. The arguments must outlive the engine, the program
// only until another has replaced it.
struct engine *engine_start(const struct device *device, const struct program *program,
                            struct queue_map *queue_map, struct error *error);

// engine_start in two steps. The first does the slow work on the host, and needs neither the queues
// nor the saved flows. If the second fails, the engine can only be freed.
struct engine *engine_create(const struct device *device, const struct program *program,
                             struct queue_map *queue_map, struct error *error);
bool engine_launch(struct engine *engine, struct error *error);

// Returns false, with the cause, once the workers have died, unless by being stopped or abandoned.
bool engine_check(struct engine *engine, struct error *error);

// The longest time for which any worker, and any worker on the GPU, has shown no heartbeat. The
// time between two checks is capped, so that a pause of the whole machine is not taken for a stall.
struct silence {
    u64 any_ns, gpu_ns;
};

struct silence engine_check_heartbeats(struct engine *engine);

// Asks the workers to leave once their queues are empty.
void engine_drain(struct engine *engine);
bool engine_drained(const struct engine *engine);

// Ends the workers at once. Their counters are then final. Returns false if some may still be
// running, and then neither the engine nor the queue map may be freed.
bool engine_stop(struct engine *engine);

// Like engine_stop, but without waiting: for workers that have stalled or died.
bool engine_abandon(struct engine *engine);

// Starts preparing a successor's flow table in the background, while the old workers end.
bool engine_prepare_succession(struct engine *engine, struct error *error);

// Starts a fused CPU engine with the flows and counts of `old`, which has been prepared for
// succession and abandoned. `names` describes the counters; gauges start again from 0.
struct engine *engine_succeed(struct engine *old, const struct sample *names,
                              const struct device *device, enum engine_mode mode,
                              struct error *error);

// A reload has two steps. engine_load_next loads the program beside the running one, and may fail
// without effect. engine_switch has each worker switch between two batches. `successors` maps each
// old counter to the new one that continues it, or to NO_SUCCESSOR.
enum { NO_SUCCESSOR = 0x7fffffff };
bool engine_load_next(struct engine *engine, const struct program *program, struct error *error);
// Call it until it returns true. Until then the counts are the old program's.
bool engine_switch(struct engine *engine, const u32 *successors);

// The counts as last published: a millisecond or so behind, and never falling.
u64 engine_worker_count_of(const struct engine *engine, u32 worker, u32 counter);
u64 engine_count_of(const struct engine *engine, u32 counter);
struct worker_stats engine_worker_stats(const struct engine *engine, u32 worker);

// Counts a bounded part of a CPU's flow table. A GPU counts its own.
void engine_count_flows(struct engine *engine);

// The flow table's use at the last complete count. Counts are a second apart.
struct flow_use {
    u64 live, capacity;
    struct {
        u64 used, capacity, evictions;
    } pools[POOL_COUNT];
};

struct flow_use engine_flow_use(const struct engine *engine);

// See block_rings.h. A successor has rings of its own.
struct block_rings *engine_block_rings(struct engine *engine);

struct left_mirror {
    struct mirror_file file;
    bool is_pinned;
};

// Has engine_free leave the files of saved state where they are, for a daemon that is waiting. The
// flows' mirror takes milliseconds to unmap, so the caller closes it once that daemon runs.
struct left_mirror engine_leave_files(struct engine *engine);
void left_mirror_close(struct left_mirror *mirror);

void engine_free(struct engine *engine);

const struct device *engine_device(const struct engine *engine);
u32 engine_worker_count(const struct engine *engine);
// Those that the workers occupy, and so without the watchdog's and the timer's.
u32 engine_multiprocessors(const struct engine *engine);
// Whether the multiprocessors were counted for a program without flows, and a later one has them.
bool engine_is_undersized(const struct engine *engine);
enum engine_mode engine_mode(const struct engine *engine);
