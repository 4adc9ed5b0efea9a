// The CPU backend: the data plane compiled as C, with a thread for each worker or part.
#include "daemon/engine/backend.h"
#include "daemon/engine/schedules.h"
#include "kernels/processor/processor.h"
#include "kernels/worker/step.h"

// Returns once no descriptor waits for its deadline, which takes the schedules' lead at most.
static inline void publish_deadlines(struct deadline_timer *timers, u32 count) {
    for (bool waits = count; waits;) {
        waits = false;
        sys_release_fence();
        for (u32 i = 0; i < count; i++)
            waits |= deadlines_publish(&timers[i]);
    }
}

static void run_processor(const struct worker_config *config) {
    u8 area[BATCH_SIZE * OWNER_PACKET_BYTES] __attribute__((aligned(64)));
    struct processor processor = {0};
    struct backoff backoff = {0};
    processor_begin(&processor, config);
    u32 claimed = reader_claim_burst(&processor);
    while (!processor.command) {
        bool busy = processor_reads(&processor) && reader_step(&processor, &claimed, area, 1);
        busy |= processor_owns(&processor) && owner_step(&processor, area, sizeof area);
        busy |= upkeep_step(&processor);
        backoff_after(&backoff, busy);
    }
    processor_end(&processor);
}

void cpu_run_worker(const struct worker_config *config, const struct queue_map *queue_map) {
    if (config->role == ROLE_PROCESSOR) {
        run_processor(config);
        return;
    }
    struct worker worker = {0};
    struct backoff backoff = {0};
    struct deadline_timer timers[MAX_SCHEDULES];
    u32 timer_count = 0;
    for (u32 i = 0; i < config->schedules.count; i++)
        if (config->schedules.timed_queues[i].deadlines.producer)
            timers[timer_count++] = deadline_timer_of(&config->schedules.timed_queues[i].deadlines);
    worker_begin(&worker, config);
    for (enum step step; (step = worker_step(&worker)) != STEP_LAST;) {
        publish_deadlines(timers, timer_count);
        bool served = queue_map && queue_map->serve(queue_map->serve_context, config->worker);
        backoff_after(&backoff, served || step == STEP_BUSY);
    }
    publish_deadlines(timers, timer_count);
    worker_end(&worker);
}

static void *run_worker(void *argument) {
    const struct backend_thread *self = argument;
    bool serves = config_is_served(self->backend, self->config);
    cpu_run_worker(self->config, serves ? self->backend->queue_map : NULL);
    return NULL;
}

static void *cpu_reserve(struct backend *backend, size_t bytes, struct error *error) {
    struct region region;
    if (!region_map_lazily(&region, bytes, error))
        return NULL;
    vector_append(&backend->reserved, &region, sizeof region);
    return region.start;
}

static bool cpu_write(struct backend *backend, void *target, const void *source, size_t bytes,
                      struct error *error) {
    (void)backend;
    (void)error;
    return source ? memcpy(target, source, bytes) : memset(target, 0, bytes);
}

static bool cpu_start(struct backend *backend, struct error *error) {
    size_t timed_bytes = schedules_bytes(backend->configs, backend->count);
    void *timed_queues = timed_bytes ? cpu_reserve(backend, timed_bytes, error) : NULL;
    if (timed_bytes && !timed_queues)
        return false;
    schedules_lay_out(backend->configs, backend->count, timed_queues, NULL);
    struct backend_thread *threads = backend->threads;
    for (u32 i = 0; i < backend->count; i++)
        if (!thread_start(&threads[i].thread, "gw-worker", run_worker, &threads[i], error))
            return false;
    return true;
}

static bool cpu_halt(struct backend *backend, u64 timeout_ns) {
    (void)timeout_ns;
    for (u32 i = 0; i < backend->count; i++)
        thread_join(&backend->threads[i].thread);
    return true;
}

static void cpu_finish(struct backend *backend) {
    regions_unmap(&backend->reserved);
}

const struct backend_ops cpu_backend = {.reserve = cpu_reserve,
                                        .write = cpu_write,
                                        .start = cpu_start,
                                        .halt = cpu_halt,
                                        .finish = cpu_finish};
