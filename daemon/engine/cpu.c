// The CPU engine: the data plane compiled by the C compiler, with a thread for each plan.
#include <stdlib.h>

#include "daemon/engine/backend.h"
#include "daemon/engine/schedules.h"
#include "kernels/tx/deadlines.h"
#include "kernels/worker/fused.h"
#include "kernels/worker/part.h"

struct cpu_worker {
    struct thread thread;
    const struct backend *backend;
    const struct worker_config *config;
};

struct cpu {
    struct cpu_worker *workers;
    struct vector reserved; // of struct region
};

void cpu_run_worker(const struct worker_config *config, const struct queue_map *queue_map) {
    u8 scratch[WORKER_SPACE_BYTES] __attribute__((aligned(64)));
    struct worker worker = {0};
    struct backoff backoff = {0};
    struct deadline_timers timers;
    deadline_timers_start(&timers, &config->schedules);
    worker_begin(&worker, config);
    worker.context.scratch = scratch;
    bool fused = config->role == ROLE_FUSED;
    for (enum step step; (step = fused ? fused_step(&worker) : part_step(&worker)) != STEP_LAST;) {
        deadlines_publish_all(&timers);
        bool served = queue_map && queue_map->serve(queue_map->serve_context, config->worker);
        backoff_after(&backoff, served || step == STEP_BUSY);
    }
    deadlines_publish_all(&timers);
    worker_end(&worker);
}

static void *run_worker(void *argument) {
    const struct cpu_worker *self = argument;
    bool serves = config_is_served(self->backend, self->config);
    cpu_run_worker(self->config, serves ? self->backend->launch.queue_map : NULL);
    return NULL;
}

static bool cpu_open(struct backend *backend, struct error *error) {
    (void)error;
    struct cpu *cpu = backend->state = allocate(1, sizeof *cpu);
    cpu->workers = allocate(backend->launch.count, sizeof *cpu->workers);
    return true;
}

static void *cpu_reserve(struct backend *backend, size_t bytes, struct error *error) {
    struct region region;
    if (!region_map_lazily(&region, bytes, error))
        return NULL;
    vector_append(&((struct cpu *)backend->state)->reserved, &region, sizeof region);
    return region.start;
}

static bool cpu_write(struct backend *backend, void *target, const void *source, size_t bytes,
                      struct error *error) {
    (void)backend;
    (void)error;
    return source ? memcpy(target, source, bytes) : memset(target, 0, bytes);
}

static bool cpu_start(struct backend *backend, struct error *error) {
    size_t timed_bytes = schedules_bytes(backend->launch.configs, backend->launch.count);
    void *timed_queues = timed_bytes ? cpu_reserve(backend, timed_bytes, error) : NULL;
    if (timed_bytes && !timed_queues)
        return false;
    schedules_lay_out(backend->launch.configs, backend->launch.count, timed_queues, NULL);
    for (u32 i = 0; i < backend->launch.count; i++) {
        struct cpu_worker *self = &((struct cpu *)backend->state)->workers[i];
        self->backend = backend;
        self->config = &backend->launch.configs[i];
        if (!thread_start(&self->thread, "gw-worker", run_worker, self, error))
            return false;
    }
    return true;
}

static bool cpu_halt(struct backend *backend, u64 patience_ns) {
    (void)patience_ns;
    for (u32 i = 0; i < backend->launch.count; i++)
        thread_join(&((struct cpu *)backend->state)->workers[i].thread);
    return true;
}

static void cpu_finish(struct backend *backend) {
    struct cpu *cpu = backend->state;
    regions_unmap(&cpu->reserved);
    free(cpu->workers);
    free(cpu);
}

const struct backend_ops cpu_backend = {.open = cpu_open,
                                        .reserve = cpu_reserve,
                                        .write = cpu_write,
                                        .start = cpu_start,
                                        .halt = cpu_halt,
                                        .finish = cpu_finish};
