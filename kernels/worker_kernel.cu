#include "kernels/gpu_kernels.h"

#include "kernels/fused.h"
#include "kernels/parts/part.h"
#include "kernels/schedule/timer.h"
#include "kernels/sentinel.h"

// Frames are staged from a 128-byte boundary.
static constexpr u32 WORKER_STATE_BYTES = (sizeof(struct worker) + 127) / 128 * 128;

// Two kernels, so that neither has its registers allotted for the other.
template <bool IN_PARTS>
static __global__ void __launch_bounds__(GPU_LANES, 1)
    run_workers(const struct worker_plan *plans, u32 shared_bytes) {
    if (blockIdx.x == gridDim.x - 1 && plans[0].schedules.timed_plans) {
        timer_run(plans, plans[0].schedules.timed_plans);
        return;
    }
    struct worker *worker = (struct worker *)near_memory;
    u32 *shared = (u32 *)worker;
    static_assert(offsetof(struct worker, plan) == 0, "the plan is copied to the start");
    const u32 *plan = (const u32 *)&plans[blockIdx.x];
    FOR_EACH_LANE (i, WORKER_STATE_BYTES / sizeof(u32))
        shared[i] = i < sizeof(struct worker_plan) / sizeof(u32) ? plan[i] : 0;
    lanes_sync();
    if (worker->plan.role == ROLE_SENTINEL) {
        sentinel_run(&worker->plan);
        return;
    }
    if (lane_leads()) {
        worker->staging = {(u8 *)shared + WORKER_STATE_BYTES, shared_bytes - WORKER_STATE_BYTES,
                           worker->plan.spill};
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

u32 gpu_worker_state_bytes(void) {
    return WORKER_STATE_BYTES;
}

#ifdef OWN_STAGES_PATH
#include "kernels/stages/own_gpu.h"
#endif
