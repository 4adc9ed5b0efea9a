#include "kernels/abi/gpu_kernels.h"

#include "kernels/processor/processor.h"
#include "kernels/tx/timer.h"
#include "kernels/worker/placement.h"
#include "kernels/worker/step.h"
#include "kernels/worker/watchdog.h"

static_assert(sizeof(struct worker) <= LEAST_SHARED_BYTES, "it must fit on any GPU");

// Each kind of part is a function of its own, so that it does not cost the others any registers.
static __device__ __noinline__ void run_processor(const struct worker_config *config) {
    processor_run(config, shared_memory);
}

static __device__ __noinline__ void run_queues(const struct worker_config *config) {
    worker_run(config, shared_memory);
}

static __global__ void __launch_bounds__(WORKER_THREADS, 1)
    run_workers(const struct worker_config *configs, struct placement *placement) {
    if (blockIdx.x == gridDim.x - 1 && configs[0].schedules.timed_workers) {
        timer_run(configs, configs[0].schedules.timed_workers);
        return;
    }
    const struct worker_config *config =
        &configs[placement_choose_part(placement, (u32 *)shared_memory)];
    if (config->role == ROLE_WATCHDOG) {
        watchdog_run(config);
        return;
    }
    FOR_EACH_THREAD (i, sizeof(struct worker) / sizeof(u32))
        ((u32 *)shared_memory)[i] = 0;
    block_sync();
    if (config->role == ROLE_PROCESSOR)
        run_processor(config);
    else
        run_queues(config);
}

const void *gpu_worker_kernel(void) {
    return (const void *)run_workers;
}

static __global__ void read_clock(u64 *now_ns) {
    *now_ns = clock_steady_ns();
}

const void *gpu_clock_kernel(void) {
    return (const void *)read_clock;
}

// Each block stays a while, so that the launch spreads over all multiprocessors.
static __global__ void locate_blocks(u8 *sms) {
    sms[blockIdx.x] = multiprocessor_index();
    warp_pause(3000);
}

const void *gpu_locate_kernel(void) {
    return (const void *)locate_blocks;
}

#ifdef OWN_STAGES_PATH
#include "kernels/stages/own_gpu.h"
#endif
