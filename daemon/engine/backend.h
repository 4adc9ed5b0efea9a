// What the CPU and GPU engines have to provide, and the state that the engine's files share.
#pragma once

#include <stdatomic.h>

#include "daemon/base/threads.h"
#include "daemon/engine/common.h"
#include "daemon/engine/engine.h"
#include "daemon/engine/mirror_file.h"

// The plans that one backend runs.
struct crew {
    const struct backend *backend; // NULL unless it has been opened
    void *state;                   // the backend's own
    struct engine *engine;
    struct worker_plan *plans;
    u32 count;
    struct region programs[2], counters[2]; // for even generations and for odd ones
};

// When a plan was last seen to poll.
struct pulse {
    u32 beats;
    u64 silent_ns;
};

// The count of a CPU's flows, which goes through the table a step at a time.
enum { CENSUS_STEP_BUCKETS = 4096 };

struct census {
    struct flow_census last;
    u32 so_far;
    u32 next_bucket;
    u64 due_ns; // 0 during the first
};

struct engine {
    const struct device *device;
    struct wiring *wiring;
    struct worker_plan *plans; // of every worker, or of every part
    u32 plan_count;
    struct crew gpu, cpu;
    struct region supervision;    // each plan's link, the sentinel's, then any semaphores
    struct region gpu_semaphores; // where all parts are on the GPU
    struct worker_link *sentinel; // NULL if there is none
    enum engine_mode mode;

    // See flows.h.
    struct common_shape common_shape;
    struct region common_memory; // on the device
    bool uses_flows;             // this program or an earlier one
    struct census census;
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
    u32 order;
    bool switching;
    bool halted;
    struct region published[2];
    struct vector mappings;           // of struct region: those, and the ones that they outgrew
    u64 tails[TAIL_SIZES], tail_size; // see struct flow_table
    u64 *earlier_counts;              // for each worker, what earlier programs and engines counted
    u64 *next_counts; // takes its place at the switch, which must not fail for want of memory
    struct vitals *earlier_vitals;

    struct pulse *pulses;
    u64 pulses_taken_ns;
    atomic_bool failed;
    struct error failure; // written before `failed`
};

// All but `open` and `finish` also work beside running workers.
struct backend {
    bool (*open)(struct crew *crew, struct error *error);
    // Memory on the device, with any contents, which lasts until `finish`. NULL on failure.
    void *(*reserve)(struct crew *crew, size_t bytes, struct error *error);
    // Writes zeros where `source` is NULL.
    bool (*write)(struct crew *crew, void *target, const void *source, size_t bytes,
                  struct error *error);
    // Lets a GPU's workers touch host memory, until `finish`.
    bool (*share)(struct crew *crew, struct region region, struct error *error);
    // What lane_steady_ns says on a GPU. Only before `start`.
    bool (*read_clock)(struct crew *crew, u64 *now_ns, struct error *error);
    // Completes the plans and starts them.
    bool (*start)(struct crew *crew, struct error *error);
    // Waits for the workers, which have been ordered to stop, and ends them if they take longer
    // than `patience_ns` and it can. Returns false if they may still be running.
    bool (*halt)(struct crew *crew, u64 patience_ns);
    // Frees its state, after a halt. It also follows a failed start.
    void (*finish)(struct crew *crew);
};

static inline bool engine_has_sentinel(const struct engine *engine) {
    return engine->device->kind == DEVICE_GPU && engine->wiring->supervised;
}

// Whether the CPU's duties for the worker's queues go with this plan.
static inline bool plan_is_served(const struct crew *crew, const struct worker_plan *plan) {
    return crew->engine->wiring->serve && (plan->role == ROLE_FUSED || plan->role == ROLE_SENDER);
}

// Whether all of the crew's workers have ended by themselves.
bool crew_has_ended(const struct crew *crew);

// Gives the order, and the generation that each plan is to run.
void engine_send_orders(struct engine *engine);

// Makes the program that generation's.
bool engine_load(struct engine *engine, const struct program *program, u32 generation,
                 struct error *error);

extern const struct backend cpu_backend;
extern const struct backend gpu_backend;
