// What runs workers on one kind of processor: the CPU, or a GPU.
#pragma once

#include "daemon/base/threads.h"
#include "daemon/engine/device.h"
#include "daemon/engine/queue_map.h"

#include <stdatomic.h>

// All that a backend is told of the workers that it is to run.
struct launch {
    const struct device *device;
    const struct queue_map *queue_map;
    struct worker_config *configs;
    u32 count;
    struct region supervision;    // host memory with the workers' links
    struct worker_link *watchdog; // NULL if there is none
};

struct backend {
    const struct backend_ops *ops; // NULL unless it has been opened
    struct launch launch;
    void *state;                            // the backend's own
    struct region programs[2], counters[2]; // for even generations and for odd ones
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

// Whether the CPU's duties for the worker's queues go with this plan.
static inline bool config_is_served(const struct backend *backend,
                                    const struct worker_config *config) {
    return backend->launch.queue_map->serve &&
           (config->role == ROLE_FUSED || config->role == ROLE_SENDER);
}

// Whether all of the backend's workers have ended by themselves.
bool backend_has_ended(const struct backend *backend);

// Runs one worker on this thread, to its end. It also does the CPU's duties for the worker's
// queues, unless `queue_map` is NULL.
void cpu_run_worker(const struct worker_config *config, const struct queue_map *queue_map);

extern const struct backend_ops cpu_backend;
extern const struct backend_ops gpu_backend;
