// The CPU engine: the data plane compiled by the C compiler, with a thread for each plan.
#include <stdlib.h>

#include "daemon/engine/backend.h"
#include "daemon/engine/schedules.h"
#include "kernels/fused.h"
#include "kernels/parts/part.h"

struct cpu_worker {
    struct thread thread;
    const struct crew *crew;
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
    const struct wiring *wiring = self->crew->engine->wiring;
    bool fused = worker->plan.role == ROLE_FUSED;
    bool serves = plan_is_served(self->crew, &worker->plan);
    struct backoff backoff = {0};
    struct gate_keepers gates;
    gates_take_over(&gates, &worker->plan.schedules);
    worker_begin(worker);
    for (enum step step; (step = fused ? fused_step(worker) : part_step(worker)) != STEP_LAST;) {
        gates_pass_all(&gates);
        bool served = serves && wiring->serve(wiring->serve_context, worker->plan.worker);
        backoff_after(&backoff, served || step == STEP_BUSY);
    }
    gates_pass_all(&gates);
    worker_end(worker);
    return NULL;
}

static bool cpu_open(struct crew *crew, struct error *error) {
    (void)error;
    struct cpu *cpu = crew->state = allocate(1, sizeof *cpu);
    cpu->workers = allocate_lines(crew->count, sizeof *cpu->workers);
    return true;
}

static void *cpu_reserve(struct crew *crew, size_t bytes, struct error *error) {
    struct region region;
    if (!region_map_lazily(&region, bytes, error))
        return NULL;
    vector_append(&((struct cpu *)crew->state)->reserved, &region, sizeof region);
    return region.start;
}

static bool cpu_write(struct crew *crew, void *target, const void *source, size_t bytes,
                      struct error *error) {
    (void)crew;
    (void)error;
    return source ? memcpy(target, source, bytes) : memset(target, 0, bytes);
}

static bool cpu_start(struct crew *crew, struct error *error) {
    size_t line_bytes = schedules_bytes(crew->plans, crew->count);
    void *lines = line_bytes ? cpu_reserve(crew, line_bytes, error) : NULL;
    if (line_bytes && !lines)
        return false;
    schedules_lay_out(crew->plans, crew->count, lines, NULL);
    for (u32 i = 0; i < crew->count; i++) {
        struct cpu_worker *self = &((struct cpu *)crew->state)->workers[i];
        self->crew = crew;
        self->worker.plan = crew->plans[i];
        self->worker.plan.scratch = self->scratch;
        if (!thread_start(&self->thread, "gw-worker", run_worker, self, error))
            return false;
    }
    return true;
}

static bool cpu_halt(struct crew *crew, u64 patience_ns) {
    (void)patience_ns;
    for (u32 i = 0; i < crew->count; i++)
        thread_join(&((struct cpu *)crew->state)->workers[i].thread);
    return true;
}

static void cpu_finish(struct crew *crew) {
    struct cpu *cpu = crew->state;
    regions_unmap(&cpu->reserved);
    free(cpu->workers);
    free(cpu);
}

const struct backend cpu_backend = {.open = cpu_open,
                                    .reserve = cpu_reserve,
                                    .write = cpu_write,
                                    .start = cpu_start,
                                    .halt = cpu_halt,
                                    .finish = cpu_finish};
