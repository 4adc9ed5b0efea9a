#include "kernels/abi/gpu_kernels.h"

#include "kernels/tx/timer.h"
#include "kernels/worker/step.h"
#include "kernels/worker/watchdog.h"

// Frames are staged from the first 128-byte boundary after the last queue.
static constexpr __host__ __device__ u32 worker_state_bytes(u32 queues) {
    return (sizeof(struct worker) - (MAX_WORKER_QUEUES - queues) * sizeof(struct queue) + 127) /
           128 * 128;
}

static_assert(offsetof(struct worker, io.queues) + sizeof(io::queues) + VEC16_BYTES >
                  sizeof(struct worker),
              "the queues come last");

// Two kernels, so that the code of one layout does not cost the other any registers.
template <bool IN_PARTS>
static __global__ void __launch_bounds__(WORKER_THREADS, 1)
    run_workers(const struct worker_config *configs, u32 shared_bytes) {
    if (blockIdx.x == gridDim.x - 1 && configs[0].schedules.timed_workers) {
        timer_run(configs, configs[0].schedules.timed_workers);
        return;
    }
    const struct worker_config *config = &configs[blockIdx.x];
    if (config->role == ROLE_WATCHDOG) {
        watchdog_run(config);
        return;
    }
    struct worker *worker = (struct worker *)shared_memory;
    u32 taken = worker_state_bytes(config->described_queues);
    FOR_EACH_THREAD (i, taken / sizeof(u32))
        ((u32 *)worker)[i] = 0;
    block_sync();
    if (thread_is_leader()) {
        worker->staging = {.area = shared_memory + taken,
                           .area_bytes = shared_bytes - taken,
                           .spill = config->spill,
                           .turnstile = config->turnstile};
        worker_begin(worker, config);
    }
    block_sync();
    while (worker_step(worker, IN_PARTS) != STEP_LAST) {
    }
    worker_end(worker);
}

const void *gpu_worker_kernel(bool in_parts) {
    return in_parts ? (const void *)run_workers<true> : (const void *)run_workers<false>;
}

static __global__ void read_clock(u64 *now_ns) {
    *now_ns = clock_steady_ns();
}

const void *gpu_clock_kernel(void) {
    return (const void *)read_clock;
}

u32 gpu_worker_state_bytes(void) {
    return worker_state_bytes(MAX_WORKER_QUEUES);
}

#ifdef OWN_STAGES_PATH
#include "kernels/stages/own_gpu.h"
#endif
