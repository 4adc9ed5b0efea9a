// What the CPU and GPU engines have to provide, and the state that the engine's files share.
#pragma once

#include <stdatomic.h>

#include "daemon/base/threads.h"
#include "daemon/engine/engine.h"
#include "daemon/engine/mirror_file.h"
#include "daemon/engine/state.h"

// The plans that one backend runs.
struct backend {
    const struct backend_ops *ops; // NULL unless it has been opened
    void *state;                   // the backend's own
    struct engine *engine;
    struct worker_config *configs;
    u32 count;
    struct region programs[2], counters[2]; // for even generations and for odd ones
};

// When a plan was last seen to poll.
struct pulse {
    u32 beats;
    u64 silent_ns;
};

// The count of a CPU's flows, which goes through the table a step at a time.
enum { COUNT_STEP_BUCKETS = 4096 };

struct flow_counter {
    struct flow_counts last;
    u32 so_far;
    u32 next_bucket;
    u64 due_ns; // 0 during the first
};

struct engine {
    const struct device *device;
    struct queue_map *queue_map;
    struct worker_config *configs; // of every worker, or of every part
    u32 config_count;
    struct backend gpu, cpu;
    struct region supervision;    // each plan's link, the watchdog's, then any semaphores
    struct region gpu_semaphores; // where all parts are on the GPU
    struct worker_link *watchdog; // NULL if there is none
    enum engine_mode mode;

    // See flows.h.
    struct state_shape state_shape;
    struct region state_memory; // on the device
    bool uses_flows;            // this program or an earlier one
    struct flow_counter flow_counts;
    struct mirror_file mirror;
    bool mirror_is_made;
    bool mirror_is_replaced;         // by a successor's
    const struct mirror_file *saved; // to restore; NULL for none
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
    struct vector mappings;           // of struct region: those, and the ones that they outgrew
    u64 tails[TAIL_SIZES], tail_size; // see struct flow_table
    u64 *earlier_counts;              // for each worker, what earlier programs and engines counted
    u64 *next_counts; // takes its place at the switch, which must not fail for want of memory
    struct worker_stats *earlier_stats;

    struct pulse *pulses;
    u64 pulses_taken_ns;
    atomic_bool failed;
    struct error failure; // written before `failed`
};

// All but `open` and `finish` also work beside running workers.
struct backend_ops {
    bool (*open)(struct backend *backend, struct error *error);
    // Memory on the device, with any contents, which lasts until `finish`. NULL on failure.
    void *(*reserve)(struct backend *backend, size_t bytes, struct error *error);
    // Writes zeros where `source` is NULL.
    bool (*write)(struct backend *backend, void *target, const void *source, size_t bytes,
                  struct error *error);
    // Lets a GPU's workers touch host memory, until `finish`.
    bool (*share)(struct backend *backend, struct region region, struct error *error);
    // What clock_steady_ns says on a GPU. Only before `start`.
    bool (*read_clock)(struct backend *backend, u64 *now_ns, struct error *error);
    // Completes the plans and starts them.
    bool (*start)(struct backend *backend, struct error *error);
    // Waits for the workers, which have been ordered to stop, and ends them if they take longer
    // than `patience_ns` and it can. Returns false if they may still be running.
    bool (*halt)(struct backend *backend, u64 patience_ns);
    // Frees its state, after a halt. It also follows a failed start.
    void (*finish)(struct backend *backend);
};

static inline bool engine_has_watchdog(const struct engine *engine) {
    return engine->device->kind == DEVICE_GPU && engine->queue_map->supervised;
}

// Whether the CPU's duties for the worker's queues go with this plan.
static inline bool config_is_served(const struct backend *backend,
                                    const struct worker_config *config) {
    return backend->engine->queue_map->serve &&
           (config->role == ROLE_FUSED || config->role == ROLE_SENDER);
}

// Whether all of the backend's workers have ended by themselves.
bool backend_has_ended(const struct backend *backend);

// Gives the order, and the generation that each plan is to run.
void engine_send_commands(struct engine *engine);

// Makes the program that generation's.
bool engine_load(struct engine *engine, const struct program *program, u32 generation,
                 struct error *error);

extern const struct backend_ops cpu_backend;
extern const struct backend_ops gpu_backend;
