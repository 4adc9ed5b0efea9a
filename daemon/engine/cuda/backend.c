// The GPU engine: one launch of the persistent kernel, with a block for each plan. Being one
// launch of no more blocks than multiprocessors, all of them are sure to run at once.
#include "daemon/engine/backend.h"

#include <stdlib.h>

#include "daemon/engine/clock.h"
#include "daemon/engine/cuda/calls.h"
#include "daemon/engine/schedules.h"
#include "kernels/gpu_kernels.h"
#include "kernels/schedule/timer.h"

// Does for one worker what only a CPU can do.
struct helper {
    struct thread thread;
    const struct crew *crew;
    u32 worker;
};

struct gpu {
    const void *kernel;
    struct vector pinned;      // of struct region
    struct vector allocations; // of void *
    struct worker_plan *plans; // on the GPU
    u32 shared_bytes;
    struct thread launcher;
    atomic_bool kernel_ended;
    struct helper *helpers;
    bool has_timer; // as the launch's last block
    struct clock_keeper clock;
};

static bool pin(struct gpu *gpu, struct region region, struct error *error) {
    if (!cuda_pin(region, error))
        return false;
    vector_append(&gpu->pinned, &region, sizeof region);
    return true;
}

// Cleared, or a copy of `contents`. Returns NULL on failure.
static void *gpu_allocate(struct gpu *gpu, const void *contents, size_t bytes,
                          struct error *error) {
    void *memory;
    if (!cuda_ok(cudaMalloc(&memory, bytes), "allocate GPU memory", error))
        return NULL;
    *(void **)vector_extend(&gpu->allocations, sizeof memory) = memory;
    cudaError_t status = contents ? cudaMemcpy(memory, contents, bytes, cudaMemcpyHostToDevice)
                                  : cudaMemset(memory, 0, bytes);
    return cuda_ok(status, "fill GPU memory", error) ? memory : NULL;
}

static bool add_schedules(struct crew *crew, struct gpu *gpu, struct error *error) {
    const struct engine *engine = crew->engine;
    size_t bytes = schedules_bytes(crew->plans, crew->count);
    struct clock_link *clock = engine->wiring->clock;
    if (bytes && !(crew->lines = gpu_allocate(gpu, NULL, bytes, error)))
        return false;
    gpu->has_timer = schedules_lay_out(crew->plans, crew->count, crew->lines, clock);
    if (gpu->has_timer && (crew->count >= engine->device->places ||
                           schedules_gate_count(crew->plans, crew->count) > TIMER_MOST_GATES))
        return fail(error, "the GPU has no room for the timer of so many queues; lower 'queues'");
    return !gpu->has_timer || clock_keeper_start(&gpu->clock, clock, error);
}

static bool upload(const struct crew *crew, struct gpu *gpu, struct error *error) {
    const struct engine *engine = crew->engine;
    size_t counter_bytes = round_up(engine->program->counter_count * sizeof(u64), 256);
    size_t space_bytes = round_up(WORKER_SPACE_BYTES, 256);
    size_t worker_bytes = counter_bytes + 2 * space_bytes;
    const void *program = gpu_allocate(gpu, engine->program, engine->program->size, error);
    u8 *memory = program ? gpu_allocate(gpu, NULL, crew->count * worker_bytes, error) : NULL;
    if (!memory)
        return false;
    for (u32 i = 0; i < crew->count; i++, memory += worker_bytes) {
        struct worker_plan *plan = &crew->plans[i];
        plan->program = program;
        plan->counters = (u64 *)memory;
        plan->scratch = memory + counter_bytes;
        plan->spill = plan->scratch + space_bytes;
    }
    gpu->plans = gpu_allocate(gpu, crew->plans, crew->count * sizeof *gpu->plans, error);
    return gpu->plans;
}

// A worker takes all the shared memory that a block can have: what its state leaves stages frames.
static bool reserve_shared_memory(const struct engine *engine, struct gpu *gpu,
                                  struct error *error) {
    enum { LEAST_STAGING_BYTES = 8 * 1024 };
    int most;
    struct cudaFuncAttributes kernel;
    if (!cuda_ok(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                        (int)engine->device->number),
                 "query the GPU", error) ||
        !cuda_ok(cudaFuncGetAttributes(&kernel, gpu->kernel), "load the kernel", error))
        return false;
    gpu->shared_bytes = min_u32((u32)most - (u32)kernel.sharedSizeBytes, WORKER_SPACE_BYTES);
    if (gpu->shared_bytes < gpu_worker_state_bytes() + LEAST_STAGING_BYTES)
        return fail(error, "a worker needs %u bytes of shared memory, but this GPU offers %u",
                    gpu_worker_state_bytes() + LEAST_STAGING_BYTES, gpu->shared_bytes);
    return cuda_ok(cudaFuncSetAttribute(gpu->kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        (int)gpu->shared_bytes),
                   "reserve shared memory", error);
}

// Has a thread of its own, which sleeps until the kernel ends and so learns of a fault at once.
// Under a profiler or sanitizer even the launch may not return before then.
static void *launch_and_wait(void *argument) {
    const struct crew *crew = argument;
    struct engine *engine = crew->engine;
    struct gpu *gpu = crew->state;
    struct error *error = &engine->failure;
    void *arguments[] = {(void *)&gpu->plans, &gpu->shared_bytes};
    dim3 grid = {crew->count + gpu->has_timer, 1, 1};
    dim3 block = {GPU_LANES, 1, 1};
    cudaStream_t stream = NULL;
    bool sound =
        cuda_ok(cudaSetDevice((int)engine->device->number), "open the GPU", error) &&
        cuda_ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a CUDA stream",
                error) &&
        cuda_ok(cudaLaunchKernel(gpu->kernel, grid, block, arguments, gpu->shared_bytes, stream),
                "launch the kernel", error) &&
        cuda_ok(cudaStreamSynchronize(stream), "keep the kernel running", error);
    if (stream)
        cudaStreamDestroy(stream);
    engine->failed = !sound;
    gpu->kernel_ended = true;
    return NULL;
}

static void *help(void *argument) {
    const struct helper *helper = argument;
    const struct wiring *wiring = helper->crew->engine->wiring;
    const struct gpu *gpu = helper->crew->state;
    for (struct backoff backoff = {0}; !gpu->kernel_ended;)
        backoff_after(&backoff, wiring->serve(wiring->serve_context, helper->worker));
    return NULL;
}

static bool gpu_start(struct crew *crew, struct error *error) {
    const struct engine *engine = crew->engine;
    const struct wiring *wiring = engine->wiring;
    struct gpu *gpu = crew->state = allocate(1, sizeof *gpu);
    gpu->kernel = gpu_worker_kernel(engine->device->layout.kind != LAYOUT_FUSED);
    gpu->helpers = allocate(crew->count, sizeof *gpu->helpers);
    if (!cuda_ok(cudaSetDevice((int)engine->device->number), "open the GPU", error) ||
        !pin(gpu, engine->supervision, error))
        return false;
    const struct region *shared = wiring->shared.data;
    for (size_t i = 0; i < VECTOR_COUNT(&wiring->shared, struct region); i++)
        if (!pin(gpu, shared[i], error))
            return false;
    if (!add_schedules(crew, gpu, error) || !upload(crew, gpu, error) ||
        !reserve_shared_memory(engine, gpu, error) ||
        !cuda_ok(cudaDeviceSynchronize(), "fill GPU memory", error) ||
        !thread_start(&gpu->launcher, "gw-launcher", launch_and_wait, crew, error))
        return false;
    for (u32 i = 0; i < crew->count; i++) {
        gpu->helpers[i] = (struct helper){.crew = crew, .worker = crew->plans[i].worker};
        if (plan_is_served(crew, &crew->plans[i]) &&
            !thread_start(&gpu->helpers[i].thread, "gw-helper", help, &gpu->helpers[i], error))
            return false;
    }
    return true;
}

// Freeing and unpinning block while a kernel runs, so they come last.
static void gpu_finish(struct crew *crew) {
    struct gpu *gpu = crew->state;
    thread_join(&gpu->launcher);
    clock_keeper_stop(&gpu->clock);
    for (u32 i = 0; i < crew->count; i++)
        thread_join(&gpu->helpers[i].thread);
    void **allocations = (void **)gpu->allocations.data;
    for (size_t i = 0; i < VECTOR_COUNT(&gpu->allocations, void *); i++)
        cudaFree(allocations[i]);
    const struct region *pinned = gpu->pinned.data;
    for (size_t i = 0; i < VECTOR_COUNT(&gpu->pinned, struct region); i++)
        cudaHostUnregister(pinned[i].start);
    vector_free(&gpu->allocations);
    vector_free(&gpu->pinned);
    free(gpu->helpers);
    free(gpu);
}

const struct backend gpu_backend = {gpu_start, gpu_finish};
