// What the CPU and GPU engines have to provide, and the state that they share with engine.c.
#pragma once

#include <stdatomic.h>

#include "daemon/base/threads.h"
#include "daemon/engine/common.h"
#include "daemon/engine/engine.h"

// The plans that one backend runs.
struct crew {
    const struct backend *backend; // NULL unless it has been started
    void *state;                   // the backend's own
    struct engine *engine;
    struct worker_plan *plans;
    u32 count;
    void *lines; // the memory of the plans' schedules
};

struct engine {
    const struct device *device;
    const struct program *program;
    struct wiring *wiring;
    struct worker_plan *plans; // of every worker, or of every part
    u32 plan_count;
    struct crew gpu, cpu;
    struct region supervision;    // each plan's link and published counters, then any semaphores
    struct region gpu_semaphores; // where all parts are on the GPU
    struct common_shape common_shape;
    struct region common_memory; // on the device
    atomic_bool failed;
    struct error failure; // written before `failed`
};

struct backend {
    // Completes the plans and starts them.
    bool (*start)(struct crew *crew, struct error *error);
    // Waits for them, once they have been ordered to stop, and frees its state. It also follows a
    // failed start.
    void (*finish)(struct crew *crew);
};

// Whether the CPU's duties for the worker's queues go with this plan.
static inline bool plan_is_served(const struct crew *crew, const struct worker_plan *plan) {
    return crew->engine->wiring->serve && (plan->role == ROLE_FUSED || plan->role == ROLE_SENDER);
}

extern const struct backend cpu_backend;
extern const struct backend gpu_backend;
