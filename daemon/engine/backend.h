// What the CPU and GPU engines have to provide, and the state that they share with engine.c.
#pragma once

#include <stdatomic.h>

#include "daemon/base/threads.h"
#include "daemon/engine/engine.h"

struct engine {
    const struct backend *backend;
    void *state; // the backend's own
    const struct device *device;
    const struct program *program;
    struct wiring *wiring;
    struct region supervision; // the links, then the published counters
    atomic_bool failed;
    struct error failure; // written before `failed`
};

struct backend {
    // Completes the wiring's plans and starts the workers.
    bool (*start)(struct engine *engine, struct error *error);
    // Waits for the workers, which have been ordered to stop, and frees its state. It also follows
    // a failed start.
    void (*finish)(struct engine *engine);
};

extern const struct backend cpu_backend;
extern const struct backend gpu_backend;
