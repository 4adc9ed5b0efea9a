// The CPU engine: the data plane compiled by the C compiler, with a thread for each worker.
#include <stdlib.h>

#include "daemon/engine/backend.h"
#include "kernels/worker.h"

struct cpu_worker {
    struct thread thread;
    const struct wiring *wiring;
    u32 index;
    struct worker worker;
    u8 scratch[WORKER_SPACE_BYTES];
};

static void *run_worker(void *argument) {
    struct cpu_worker *self = argument;
    const struct wiring *wiring = self->wiring;
    struct backoff backoff = {0};
    worker_begin(&self->worker);
    for (enum step step; (step = worker_step(&self->worker)) != STEP_LAST;) {
        bool served = wiring->serve && wiring->serve(wiring->serve_context, self->index);
        backoff_after(&backoff, served || step == STEP_BUSY);
    }
    worker_end(&self->worker);
    return NULL;
}

static bool cpu_start(struct engine *engine, struct error *error) {
    struct cpu_worker *workers = allocate(engine->wiring->worker_count, sizeof *workers);
    engine->state = workers;
    for (u32 i = 0; i < engine->wiring->worker_count; i++) {
        struct cpu_worker *self = &workers[i];
        struct worker_plan *plan = &self->worker.plan;
        self->wiring = engine->wiring;
        self->index = i;
        *plan = engine->wiring->plans[i];
        plan->program = engine->program;
        plan->scratch = self->scratch;
        plan->counters = allocate_lines(engine->program->counter_count, sizeof(u64));
        if (!thread_start(&self->thread, "gw-worker", run_worker, self, error))
            return false;
    }
    return true;
}

static void cpu_finish(struct engine *engine) {
    struct cpu_worker *workers = engine->state;
    for (u32 i = 0; i < engine->wiring->worker_count; i++) {
        thread_join(&workers[i].thread);
        free(workers[i].worker.plan.counters);
    }
    free(workers);
}

const struct backend cpu_backend = {cpu_start, cpu_finish};
