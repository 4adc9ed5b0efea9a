// The CPU engine: the data plane compiled by the C compiler, with a thread for each plan.
#include <stdlib.h>

#include "daemon/engine/backend.h"
#include "daemon/engine/schedules.h"
#include "kernels/worker/fused.h"
#include "kernels/worker/part.h"

struct cpu_worker {
    struct thread thread;
    const struct backend *backend;
    struct worker worker;
    u8 scratch[WORKER_SPACE_BYTES];
};

struct cpu {
    struct cpu_worker *workers;
    struct vector reserved; // of struct region
};

static void *run_worker(void *argument) {
    struct cpu_worker *self = argument;
    struct worker *worker = &self->worker;
    const struct queue_map *queue_map = self->backend->engine->queue_map;
    bool fused = worker->config.role == ROLE_FUSED;
    bool serves = config_is_served(self->backend, &worker->config);
    struct backoff backoff = {0};
    struct gate_keepers gates;
    gates_take_over(&gates, &worker->config.schedules);
    worker_begin(worker);
    for (enum step step; (step = fused ? fused_step(worker) : part_step(worker)) != STEP_LAST;) {
        gates_pass_all(&gates);
        bool served = serves && queue_map->serve(queue_map->serve_context, worker->config.worker);
        backoff_after(&backoff, served || step == STEP_BUSY);
    }
    gates_pass_all(&gates);
    worker_end(worker);
    return NULL;
}

static bool cpu_open(struct backend *backend, struct error *error) {
    (void)error;
    struct cpu *cpu = backend->state = allocate(1, sizeof *cpu);
    cpu->workers = allocate_lines(backend->count, sizeof *cpu->workers);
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
    size_t line_bytes = schedules_bytes(backend->configs, backend->count);
    void *lines = line_bytes ? cpu_reserve(backend, line_bytes, error) : NULL;
    if (line_bytes && !lines)
        return false;
    schedules_lay_out(backend->configs, backend->count, lines, NULL);
    for (u32 i = 0; i < backend->count; i++) {
        struct cpu_worker *self = &((struct cpu *)backend->state)->workers[i];
        self->backend = backend;
        self->worker.config = backend->configs[i];
        self->worker.config.scratch = self->scratch;
        if (!thread_start(&self->thread, "gw-worker", run_worker, self, error))
            return false;
    }
    return true;
}

static bool cpu_halt(struct backend *backend, u64 patience_ns) {
    (void)patience_ns;
    for (u32 i = 0; i < backend->count; i++)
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
