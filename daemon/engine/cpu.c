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

static bool cpu_start(struct crew *crew, struct error *error) {
    const struct program *program = crew->engine->program;
    struct cpu_worker *workers = crew->state = allocate(crew->count, sizeof *workers);
    size_t line_bytes = schedules_bytes(crew->plans, crew->count);
    crew->lines = line_bytes ? allocate_lines(1, line_bytes) : NULL;
    schedules_lay_out(crew->plans, crew->count, crew->lines, NULL);
    for (u32 i = 0; i < crew->count; i++) {
        struct cpu_worker *self = &workers[i];
        struct worker_plan *plan = &self->worker.plan;
        self->crew = crew;
        *plan = crew->plans[i];
        plan->program = program;
        plan->scratch = self->scratch;
        plan->counters = allocate_lines(program->counter_count, sizeof(u64));
        if (!thread_start(&self->thread, "gw-worker", run_worker, self, error))
            return false;
    }
    return true;
}

static void cpu_finish(struct crew *crew) {
    struct cpu_worker *workers = crew->state;
    for (u32 i = 0; i < crew->count; i++) {
        thread_join(&workers[i].thread);
        free(workers[i].worker.plan.counters);
    }
    free(crew->lines);
    free(workers);
}

const struct backend cpu_backend = {cpu_start, cpu_finish};
