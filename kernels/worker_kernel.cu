#include "kernels/gpu_kernels.h"

#include "kernels/fused.h"
#include "kernels/parts/part.h"
#include "kernels/schedule/timer.h"
#include "kernels/sentinel.h"

// Frames are staged from the first 128-byte boundary after the last queue.
static constexpr __host__ __device__ u32 worker_state_bytes(u32 queues) {
    return (sizeof(struct worker) - (MAX_WORKER_QUEUES - queues) * sizeof(struct queue) + 127) /
           128 * 128;
}

static_assert(offsetof(struct worker, plan.queues) + sizeof(worker_plan::queues) + GRANULE_BYTES >
                  sizeof(struct worker),
              "the queues come last");

// Two kernels, so that neither has its registers allotted for the other.
template <bool IN_PARTS>
static __global__ void __launch_bounds__(GPU_LANES, 1)
    run_workers(const struct worker_plan *plans, u32 shared_bytes) {
    if (blockIdx.x == gridDim.x - 1 && plans[0].schedules.timed_plans) {
        timer_run(plans, plans[0].schedules.timed_plans);
        return;
    }
    struct worker *worker = (struct worker *)near_memory;
    const u32 *plan = (const u32 *)&plans[blockIdx.x];
    FOR_EACH_LANE (i, offsetof(struct worker, plan) / sizeof(u32))
        ((u32 *)worker)[i] = 0;
    FOR_EACH_LANE (i, sizeof(struct worker_plan) / sizeof(u32))
        ((u32 *)&worker->plan)[i] = plan[i];

    lanes_sync();
    if (worker->plan.role == ROLE_SENTINEL) {
        sentinel_run(&worker->plan);
        return;
    }
    if (lane_leads()) {
        u32 taken = worker_state_bytes(worker->plan.described_queues);
        worker->staging = {near_memory + taken, shared_bytes - taken, worker->plan.spill,
                           worker->plan.turnstile};
        worker_begin(worker);
    }
    lanes_sync();
    while ((IN_PARTS ? part_step(worker) : fused_step(worker)) != STEP_LAST) {
    }
    worker_end(worker);
}

const void *gpu_worker_kernel(bool in_parts) {
    return in_parts ? (const void *)run_workers<true> : (const void *)run_workers<false>;
}

static __global__ void read_clock(u64 *now_ns) {
    *now_ns = lane_steady_ns();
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
