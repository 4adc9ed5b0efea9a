// A GPU backend that runs the blocks' code, with warps of 32 lanes, on fibres. It finds mistakes in
// how threads cooperate, but it has no weak memory ordering, no watchdog and no timer.
#include <stdlib.h>

#include "daemon/engine/backend.h"
#include "daemon/engine/gpu.h"
#include "daemon/engine/schedules.h"
#include "kernels/processor/processor.h"
#include "kernels/worker/step.h"

enum { MOST_BLOCKS = 12, TIMES_SLOWER = 200 };

static struct backend *running;
static struct thread launcher;
static atomic_bool kernel_ended;
static u8 *shared_memories[MOST_BLOCKS];

static void run_block(u32 block) {
    const struct worker_config *config = &running->configs[block];
    if (config->role == ROLE_PROCESSOR)
        processor_run(config, shared_memories[block]);
    else
        worker_run(config, shared_memories[block]);
}

// Each block's memory is as small as it may be, so that AddressSanitizer sees an access beyond it.
static void *launch(void *unused) {
    for (u32 i = 0; i < running->count; i++) {
        struct worker_config *config = &running->configs[i];
        config->reorder.turn_check_ns *= TIMES_SLOWER;
        size_t areas = processor_area_bytes(&config->reorder);
        shared_memories[i] = allocate_lines(
            1, config->role == ROLE_PROCESSOR ? PROCESSOR_BYTES + areas : sizeof(struct worker));
    }
    fibres_launch(run_block, running->count);
    for (u32 i = 0; i < running->count; i++)
        free(shared_memories[i]);
    kernel_ended = true;
    return unused;
}

static void *help(void *argument) {
    const struct backend_thread *helper = argument;
    const struct queue_map *queue_map = running->queue_map;
    for (struct backoff backoff = {0}; !kernel_ended;)
        backoff_after(&backoff, queue_map->serve(queue_map->serve_context, helper->config->worker));
    return NULL;
}

static void *emulated_reserve(struct backend *backend, size_t bytes, struct error *error) {
    return cpu_backend.reserve(backend, bytes, error);
}

static bool emulated_write(struct backend *backend, void *target, const void *source, size_t bytes,
                           struct error *error) {
    return cpu_backend.write(backend, target, source, bytes, error);
}

static bool emulated_share(UNUSED struct backend *backend, UNUSED struct region region,
                           UNUSED struct error *error) {
    return true;
}

static bool emulated_read_clock(UNUSED struct backend *backend, u64 *now_ns,
                                UNUSED struct error *error) {
    *now_ns = posix_clock_ns(CLOCK_MONOTONIC);
    return true;
}

static bool emulated_start(struct backend *backend, struct error *error) {
    void *timed_queues =
        cpu_backend.reserve(backend, schedules_bytes(backend->configs, backend->count), error);
    if (!timed_queues)
        return false;
    if (schedules_lay_out(backend->configs, backend->count, timed_queues, NULL))
        return fail(error, "the emulated GPU has no timer");
    running = backend;
    kernel_ended = false;
    for (struct backend_thread *helper = backend->threads;
         helper < backend->threads + backend->count; helper++)
        if (config_is_served(backend, helper->config) &&
            !thread_start(&helper->thread, "gw-helper", help, helper, error))
            return false;
    return thread_start(&launcher, "gw-launcher", launch, NULL, error);
}

static bool emulated_halt(struct backend *backend, u64 timeout_ns) {
    thread_join(&launcher);
    return cpu_backend.halt(backend, timeout_ns);
}

static void emulated_finish(struct backend *backend) {
    cpu_backend.finish(backend);
}

extern const struct backend_ops emulated_backend __asm__("__wrap_gpu_backend");
const struct backend_ops emulated_backend = {.reserve = emulated_reserve,
                                             .write = emulated_write,
                                             .share = emulated_share,
                                             .read_clock = emulated_read_clock,
                                             .start = emulated_start,
                                             .halt = emulated_halt,
                                             .finish = emulated_finish};

bool emulated_find(struct device_request request, struct device *device,
                   struct error *error) __asm__("__wrap_gpu_find");

bool emulated_find(UNUSED struct device_request request, struct device *device,
                   UNUSED struct error *error) {
    *device = (struct device){.kind = DEVICE_GPU,
                              .capacity = MOST_BLOCKS,
                              .shared_bytes = LEAST_SHARED_BYTES,
                              .name = "emulated"};
    return true;
}

bool emulated_time_reading(const struct device *device, struct region memory,
                           const struct frame_extent *frames, u32 count, double *seconds,
                           struct error *error) __asm__("__wrap_gpu_time_reading");
bool emulated_time_round_trips(const struct device *device, u64 *times_ns, u32 count,
                               struct error *error) __asm__("__wrap_gpu_time_round_trips");

// There is no bus to measure, so `bench` gets neither a ceiling nor a floor.
bool emulated_time_reading(UNUSED const struct device *device, UNUSED struct region memory,
                           UNUSED const struct frame_extent *frames, UNUSED u32 count,
                           double *seconds, UNUSED struct error *error) {
    *seconds = __builtin_inf();
    return true;
}

bool emulated_time_round_trips(UNUSED const struct device *device, u64 *times_ns, u32 count,
                               UNUSED struct error *error) {
    return memset(times_ns, 0, count * sizeof *times_ns);
}
