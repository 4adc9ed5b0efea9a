// The GPU backend: one launch of the persistent kernel, with a block for each worker or part. It
// has no more blocks than the GPU has multiprocessors, so all of them are sure to run at once.
#include "daemon/engine/backend.h"

#include <stdlib.h>

#include "daemon/engine/clock.h"
#include "daemon/engine/cuda/placement.h"
#include "daemon/engine/schedules.h"
#include "kernels/abi/gpu_kernels.h"
#include "kernels/tx/timer.h"
#include "lib/cuda/calls.h"

struct gpu {
    struct vector pinned;          // of struct region
    struct worker_config *configs; // on the GPU
    struct placement *placement;   // likewise, or NULL
    cudaStream_t copies, launch;
    struct thread launcher;
    atomic_bool kernel_ended;
    u32 blocks; // the workers', then any watchdog, then any timer
    struct clock_sync clock;
};

static bool gpu_share(struct backend *backend, struct region region, struct error *error) {
    if (!cuda_pin(region, error))
        return false;
    vector_append(&((struct gpu *)backend->state)->pinned, &region, sizeof region);
    return true;
}

static void *gpu_reserve(struct backend *backend, size_t bytes, struct error *error) {
    struct region region = {.bytes = bytes};
    if (!cuda_ok(cudaMalloc(&region.start, bytes), "allocate GPU memory", error))
        return NULL;
    vector_append(&backend->reserved, &region, sizeof region);
    return region.start;
}

// Even zeros are copied: a memset is a kernel, which might find no free multiprocessor.
static bool gpu_write(struct backend *backend, void *target, const void *source, size_t bytes,
                      struct error *error) {
    const struct gpu *gpu = backend->state;
    void *zeros = source ? NULL : calloc(bytes + 1, 1);
    if (!source && !zeros)
        return fail(error, "out of memory while clearing GPU memory");
    bool ok = cuda_ok(cudaMemcpyAsync(target, source ? source : zeros, bytes,
                                      cudaMemcpyHostToDevice, gpu->copies),
                      "fill GPU memory", error) &&
              cuda_ok(cudaStreamSynchronize(gpu->copies), "fill GPU memory", error);
    free(zeros);
    return ok;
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
    size_t bytes = schedules_bytes(backend->configs, backend->count);
    struct clock_link *clock = backend->queue_map->clock;
    void *timed_queues = bytes ? gpu_reserve(backend, bytes, error) : NULL;
    if (bytes && !(timed_queues && gpu_write(backend, timed_queues, NULL, bytes, error)))
        return false;
    u32 deadline_rings = schedules_lay_out(backend->configs, backend->count, timed_queues, clock);
    if (!backend->configs[0].schedules.timed_workers)
        return true;
    bool fits = ++gpu->blocks <= backend->device->capacity + 1;
    if (!fits && backend->device->uses_capacity)
        return fail(error, "a schedule's timer needs one more of 'multiprocessors'");
    if (!fits || deadline_rings > TIMER_MAX_RINGS)
        return fail(error, "the GPU has no room for the timer of so many queues; lower 'queues'");
    return clock_sync_start(&gpu->clock, clock, error);
}

static bool receives_into_gpu_memory(const struct worker_config *config) {
    for (u32 i = 0; i < config->queue_count; i++) {
        struct cudaPointerAttributes memory = {0};
        cudaPointerGetAttributes(&memory, (const void *)config->queues[i].buffers_begin);
        if (memory.type != cudaMemoryTypeDevice)
            return false;
    }
    return true;
}

// The watchdog's configuration follows the workers', whether or not it is launched.
static bool upload_configs(struct backend *backend, struct gpu *gpu, struct error *error) {
    size_t bytes = backend->count * sizeof *gpu->configs;
    gpu->configs = gpu_reserve(backend, bytes + sizeof *gpu->configs, error);
    for (u32 i = 0; i < backend->count; i++)
        backend->configs[i].reorder.has_gpu_buffers =
            receives_into_gpu_memory(&backend->configs[i]);
    struct worker_config watchdog = backend->configs[0];
    watchdog.role = ROLE_WATCHDOG;
    watchdog.link = backend->watchdog;
    return gpu->configs && gpu_write(backend, gpu->configs, backend->configs, bytes, error) &&
           gpu_write(backend, gpu->configs + backend->count, &watchdog, sizeof watchdog, error);
}

// Also makes the GPU the calling thread's current one.
static bool open_stream(const struct backend *backend, cudaStream_t *stream, struct error *error) {
    return cuda_ok(cudaSetDevice((int)backend->device->number), "open the GPU", error) &&
           cuda_ok(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "create a CUDA stream",
                   error);
}

// Runs on a thread of its own, which sleeps until the kernel ends and so learns of a fault at once.
// Under a profiler or sanitizer even the launch may not return before then.
static void *launch_and_wait(void *argument) {
    struct backend *backend = argument;
    struct gpu *gpu = backend->state;
    struct error *error = &backend->failure;
    void *arguments[] = {(void *)&gpu->configs, (void *)&gpu->placement};
    dim3 grid = {gpu->blocks, 1, 1};
    dim3 block = {WORKER_THREADS, 1, 1};
    bool ok = open_stream(backend, &gpu->launch, error) &&
              cuda_ok(cudaLaunchKernel(gpu_worker_kernel(), grid, block, arguments,
                                       backend->configs[0].reorder.shared_bytes, gpu->launch),
                      "launch the kernel", error);
    cudaError_t end = ok ? cudaStreamSynchronize(gpu->launch) : cudaSuccess;
    ok = ok && cuda_ok(end, "keep the kernel running", error);
    // The watchdog may trap before a fault is reported, and few errors tell the two apart.
    bool trapped = backend->watchdog && sys_load(&backend->watchdog->state) == WORKER_TRAPPED &&
                   end != cudaErrorIllegalAddress;
    backend->failed = !ok && !trapped;
    gpu->kernel_ended = true;
    return NULL;
}

// Makes the system calls that the queues of a worker on the GPU need.
static void *help(void *argument) {
    const struct backend_thread *helper = argument;
    const struct queue_map *queue_map = helper->backend->queue_map;
    const struct gpu *gpu = helper->backend->state;
    for (struct backoff backoff = {0}; !gpu->kernel_ended;)
        backoff_after(&backoff, queue_map->serve(queue_map->serve_context, helper->config->worker));
    return NULL;
}

static bool gpu_open(struct backend *backend, struct error *error) {
    struct gpu *gpu = backend->state = allocate(1, sizeof *gpu);
    gpu->blocks = backend->count + (backend->watchdog != NULL);
    if (!open_stream(backend, &gpu->copies, error) ||
        !gpu_share(backend, backend->supervision, error))
        return false;
    const struct region *shared = backend->queue_map->shared.data;
    for (size_t i = 0; i < VECTOR_COUNT(&backend->queue_map->shared, struct region); i++)
        if (!gpu_share(backend, shared[i], error))
            return false;
    return true;
}

static bool gpu_start(struct backend *backend, struct error *error) {
    struct gpu *gpu = backend->state;
    if (!add_schedules(backend, gpu, error) || !upload_configs(backend, gpu, error) ||
        !placement_prepare(backend, &gpu->placement, error) ||
        !cuda_ok(cudaFuncSetAttribute(gpu_worker_kernel(),
                                      cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      (int)backend->device->shared_bytes),
                 "reserve shared memory", error) ||
        !cuda_ok(cudaDeviceSynchronize(), "fill GPU memory", error) ||
        !thread_start(&gpu->launcher, "gw-launcher", launch_and_wait, backend, error))
        return false;
    for (u32 i = 0; i < backend->count; i++) {
        struct backend_thread *helper = &backend->threads[i];
        if (config_is_served(backend, helper->config) &&
            !thread_start(&helper->thread, "gw-helper", help, helper, error))
            return false;
    }
    return true;
}

// Only CUDA's report that the kernel has ended shows that no worker will wake up again.
static bool gpu_halt(struct backend *backend, u64 timeout_ns) {
    enum { REPORT_S = 5 };
    struct gpu *gpu = backend->state;
    struct worker_link *watchdog = gpu->launcher.running ? backend->watchdog : NULL;
    u64 deadline = monotonic_ns() + timeout_ns;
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
    for (u32 i = 0; i < backend->count; i++)
        thread_join(&backend->threads[i].thread);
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
    const struct region *reserved = backend->reserved.data;
    for (size_t i = 0; i < VECTOR_COUNT(&backend->reserved, struct region); i++)
        cudaFree(reserved[i].start);
    const struct region *pinned = gpu->pinned.data;
    for (size_t i = 0; i < VECTOR_COUNT(&gpu->pinned, struct region); i++)
        cudaHostUnregister(pinned[i].start);
    vector_free(&backend->reserved);
    vector_free(&gpu->pinned);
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
