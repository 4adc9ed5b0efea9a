// The GPU engine: one launch of the persistent kernel, with a block for each plan. Being one
// launch of no more blocks than multiprocessors, all of them are sure to run at once.
#include "daemon/engine/backend.h"

#include <stdlib.h>

#include "daemon/engine/clock.h"
#include "daemon/engine/schedules.h"
#include "kernels/abi/gpu_kernels.h"
#include "kernels/batch/turnstile.h"
#include "kernels/tx/timer.h"
#include "lib/cuda/calls.h"

// Does for one worker what only a CPU can do.
struct helper {
    struct thread thread;
    const struct backend *backend;
    u32 worker;
};

struct gpu {
    const void *kernel;
    struct vector pinned;          // of struct region
    struct vector allocations;     // of void *
    struct worker_config *configs; // on the GPU
    u32 shared_bytes;
    cudaStream_t copies, launch;
    struct thread launcher;
    atomic_bool kernel_ended;
    struct helper *helpers;
    bool has_timer; // as the launch's last block
    struct clock_sync clock;
};

static bool gpu_share(struct backend *backend, struct region region, struct error *error) {
    if (!cuda_pin(region, error))
        return false;
    vector_append(&((struct gpu *)backend->state)->pinned, &region, sizeof region);
    return true;
}

static void *gpu_reserve(struct backend *backend, size_t bytes, struct error *error) {
    void *memory;
    if (!cuda_ok(cudaMalloc(&memory, bytes), "allocate GPU memory", error))
        return NULL;
    *(void **)vector_extend(&((struct gpu *)backend->state)->allocations, sizeof memory) = memory;
    return memory;
}

// Even zeros are copied: a memset is a kernel, which might find no free multiprocessor.
static bool gpu_write(struct backend *backend, void *target, const void *source, size_t bytes,
                      struct error *error) {
    const struct gpu *gpu = backend->state;
    void *zeros = source ? NULL : calloc(bytes + 1, 1);
    if (!source && !zeros)
        return fail(error, "out of memory while clearing GPU memory");
    bool sound = cuda_ok(cudaMemcpyAsync(target, source ? source : zeros, bytes,
                                         cudaMemcpyHostToDevice, gpu->copies),
                         "fill GPU memory", error) &&
                 cuda_ok(cudaStreamSynchronize(gpu->copies), "fill GPU memory", error);
    free(zeros);
    return sound;
}

static bool gpu_read_clock(struct backend *backend, u64 *now_ns, struct error *error) {
    const char *task = "read the GPU's clock";
    u64 *reading = gpu_reserve(backend, sizeof *reading, error);
    void *arguments[] = {(void *)&reading};
    dim3 one = {1, 1, 1};
    return reading &&
           cuda_ok(cudaLaunchKernel(gpu_clock_kernel(), one, one, arguments, 0, NULL), task,
                   error) &&
           cuda_ok(cudaMemcpy(now_ns, reading, sizeof *now_ns, cudaMemcpyDeviceToHost), task,
                   error);
}

static bool add_schedules(struct backend *backend, struct gpu *gpu, struct error *error) {
    const struct launch *launch = &backend->launch;
    size_t bytes = schedules_bytes(backend->launch.configs, backend->launch.count);
    struct clock_link *clock = launch->queue_map->clock;
    void *timed_queues = bytes ? gpu_reserve(backend, bytes, error) : NULL;
    if (bytes && !(timed_queues && gpu_write(backend, timed_queues, NULL, bytes, error)))
        return false;
    gpu->has_timer =
        schedules_lay_out(backend->launch.configs, backend->launch.count, timed_queues, clock);
    if (gpu->has_timer &&
        (backend->launch.count + (launch->watchdog != NULL) >= launch->device->places ||
         schedules_deadline_ring_count(backend->launch.configs, backend->launch.count) >
             TIMER_MAX_RINGS))
        return fail(error, "the GPU has no room for the timer of so many queues; lower 'queues'");
    return !gpu->has_timer || clock_sync_start(&gpu->clock, clock, error);
}

static bool receives_in_gpu_memory(const struct worker_config *config) {
    for (u32 i = 0; i < config->described_queues; i++) {
        struct cudaPointerAttributes buffers;
        if (cudaPointerGetAttributes(&buffers, (void *)config->queues[i].buffers_begin) !=
                cudaSuccess ||
            buffers.type != cudaMemoryTypeDevice)
            return false;
    }
    return true;
}

static bool add_turnstile(struct backend *backend, struct error *error) {
    struct turnstile *turnstile = gpu_reserve(backend, sizeof *turnstile, error);
    for (u32 i = 0; i < backend->launch.count; i++)
        backend->launch.configs[i].turnstile =
            receives_in_gpu_memory(&backend->launch.configs[i]) ? NULL : turnstile;
    return turnstile && gpu_write(backend, turnstile, NULL, sizeof *turnstile, error);
}

// The watchdog's plan, if there is one, follows the workers'.
static bool upload_configs(struct backend *backend, struct gpu *gpu, struct error *error) {
    size_t space_bytes = round_up(WORKER_SPACE_BYTES, 256);
    u8 *space = gpu_reserve(backend, 2 * space_bytes * backend->launch.count, error);
    gpu->configs =
        space ? gpu_reserve(backend, (backend->launch.count + 1) * sizeof *gpu->configs, error)
              : NULL;
    if (!gpu->configs)
        return false;
    for (u32 i = 0; i < backend->launch.count; i++, space += 2 * space_bytes) {
        backend->launch.configs[i].scratch = space;
        backend->launch.configs[i].spill = space + space_bytes;
    }
    struct worker_config watchdog = backend->launch.configs[0];
    watchdog.role = ROLE_WATCHDOG;
    watchdog.link = backend->launch.watchdog;
    return gpu_write(backend, gpu->configs, backend->launch.configs,
                     backend->launch.count * sizeof *gpu->configs, error) &&
           gpu_write(backend, gpu->configs + backend->launch.count, &watchdog, sizeof watchdog,
                     error);
}

// A worker takes all the shared memory that a block can have: what its state leaves stages frames.
static bool reserve_shared_memory(const struct launch *launch, struct gpu *gpu,
                                  struct error *error) {
    enum { LEAST_STAGING_BYTES = 8 * 1024 };
    int most;
    struct cudaFuncAttributes kernel;
    if (!cuda_ok(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                        (int)launch->device->number),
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

// CUDA's error does not tell the watchdog's trap from a worker's fault.
static bool was_ended_on_purpose(const struct launch *launch) {
    return launch->watchdog && sys_load(&launch->watchdog->state) == WORKER_TRAPPED;
}

// Has a thread of its own, which sleeps until the kernel ends and so learns of a fault at once.
// Under a profiler or sanitizer even the launch may not return before then.
static void *launch_and_wait(void *argument) {
    struct backend *backend = argument;
    const struct launch *launch = &backend->launch;
    struct gpu *gpu = backend->state;
    struct error *error = &backend->failure;
    void *arguments[] = {(void *)&gpu->configs, &gpu->shared_bytes};
    dim3 grid = {backend->launch.count + (launch->watchdog != NULL) + gpu->has_timer, 1, 1};
    dim3 block = {WORKER_THREADS, 1, 1};
    bool sound = cuda_ok(cudaSetDevice((int)launch->device->number), "open the GPU", error) &&
                 cuda_ok(cudaStreamCreateWithFlags(&gpu->launch, cudaStreamNonBlocking),
                         "create a CUDA stream", error) &&
                 cuda_ok(cudaLaunchKernel(gpu->kernel, grid, block, arguments, gpu->shared_bytes,
                                          gpu->launch),
                         "launch the kernel", error) &&
                 cuda_ok(cudaStreamSynchronize(gpu->launch), "keep the kernel running", error);
    backend->failed = !sound && !was_ended_on_purpose(launch);
    gpu->kernel_ended = true;
    return NULL;
}

static void *help(void *argument) {
    const struct helper *helper = argument;
    const struct queue_map *queue_map = helper->backend->launch.queue_map;
    const struct gpu *gpu = helper->backend->state;
    for (struct backoff backoff = {0}; !gpu->kernel_ended;)
        backoff_after(&backoff, queue_map->serve(queue_map->serve_context, helper->worker));
    return NULL;
}

static bool gpu_open(struct backend *backend, struct error *error) {
    const struct launch *launch = &backend->launch;
    const struct queue_map *queue_map = launch->queue_map;
    struct gpu *gpu = backend->state = allocate(1, sizeof *gpu);
    gpu->kernel = gpu_worker_kernel(launch->device->layout.kind != LAYOUT_FUSED);
    gpu->helpers = allocate(backend->launch.count, sizeof *gpu->helpers);
    if (!cuda_ok(cudaSetDevice((int)launch->device->number), "open the GPU", error) ||
        !cuda_ok(cudaStreamCreateWithFlags(&gpu->copies, cudaStreamNonBlocking),
                 "create a CUDA stream", error) ||
        !gpu_share(backend, launch->supervision, error))
        return false;
    const struct region *shared = queue_map->shared.data;
    for (size_t i = 0; i < VECTOR_COUNT(&queue_map->shared, struct region); i++)
        if (!gpu_share(backend, shared[i], error))
            return false;
    return true;
}

static bool gpu_start(struct backend *backend, struct error *error) {
    struct gpu *gpu = backend->state;
    if (!add_schedules(backend, gpu, error) || !add_turnstile(backend, error) ||
        !upload_configs(backend, gpu, error) ||
        !reserve_shared_memory(&backend->launch, gpu, error) ||
        !cuda_ok(cudaDeviceSynchronize(), "fill GPU memory", error) ||
        !thread_start(&gpu->launcher, "gw-launcher", launch_and_wait, backend, error))
        return false;
    for (u32 i = 0; i < backend->launch.count; i++) {
        gpu->helpers[i] =
            (struct helper){.backend = backend, .worker = backend->launch.configs[i].worker};
        if (config_is_served(backend, &backend->launch.configs[i]) &&
            !thread_start(&gpu->helpers[i].thread, "gw-helper", help, &gpu->helpers[i], error))
            return false;
    }
    return true;
}

// Only CUDA's report that the kernel has ended shows that no worker will wake up again.
static bool gpu_halt(struct backend *backend, u64 patience_ns) {
    enum { REPORT_S = 5 };
    struct gpu *gpu = backend->state;
    struct worker_link *watchdog = gpu->launcher.running ? backend->launch.watchdog : NULL;
    u64 deadline = monotonic_ns() + patience_ns;
    clock_sync_stop(&gpu->clock);
    while (watchdog && !gpu->kernel_ended && !backend_has_ended(backend) &&
           monotonic_ns() < deadline)
        sleep_ns(100 * NS_PER_US);
    if (watchdog)
        sys_store(&watchdog->command, backend_has_ended(backend) ? COMMAND_STOP : COMMAND_TRAP);
    for (deadline += REPORT_S * NS_PER_S; watchdog && !gpu->kernel_ended; sleep_ns(100 * NS_PER_US))
        if (monotonic_ns() > deadline)
            return false;
    if (!watchdog)
        thread_join(&gpu->launcher);
    for (u32 i = 0; i < backend->launch.count; i++)
        thread_join(&gpu->helpers[i].thread);
    return true;
}

// Freeing and unpinning block while a kernel runs, so they come last. After a failover that is at
// the daemon's end, so that no clean-up competes with the successor's start.
static void gpu_finish(struct backend *backend) {
    struct gpu *gpu = backend->state;
    thread_join(&gpu->launcher);
    if (gpu->launch)
        cudaStreamDestroy(gpu->launch);
    if (gpu->copies)
        cudaStreamDestroy(gpu->copies);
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

const struct backend_ops gpu_backend = {.open = gpu_open,
                                        .reserve = gpu_reserve,
                                        .write = gpu_write,
                                        .share = gpu_share,
                                        .read_clock = gpu_read_clock,
                                        .start = gpu_start,
                                        .halt = gpu_halt,
                                        .finish = gpu_finish};
