#include "kernels/gpu_kernels.h"

#include "kernels/worker.h"

// Frames are staged from a 128-byte boundary.
static constexpr u32 WORKER_STATE_BYTES = (sizeof(struct worker) + 127) / 128 * 128;

static __global__ void __launch_bounds__(GPU_LANES, 1)
    run_workers(const struct worker_plan *plans, u32 shared_bytes) {
    extern __shared__ __align__(128) struct worker workers[];
    struct worker *worker = workers;
    u32 *shared = (u32 *)worker;
    static_assert(offsetof(struct worker, plan) == 0, "the plan is copied to the start");
    const u32 *plan = (const u32 *)&plans[blockIdx.x];
    FOR_EACH_LANE (i, WORKER_STATE_BYTES / sizeof(u32))
        shared[i] = i < sizeof(struct worker_plan) / sizeof(u32) ? plan[i] : 0;
    lanes_sync();
    if (lane_leads()) {
        worker->staging = {(u8 *)shared + WORKER_STATE_BYTES, shared_bytes - WORKER_STATE_BYTES,
                           worker->plan.spill};
        worker_begin(worker);
    }
    lanes_sync();
    while (worker_step(worker) != STEP_LAST) {
    }
    worker_end(worker);
}

static __global__ void read_frames(const struct frame_extent *frames, u32 count,
                                   u32 lanes_per_frame, u32 *sink) {
    u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
    u32 teams = gridDim.x * blockDim.x / lanes_per_frame;
    u32 sum = 0;
    for (u32 i = thread / lanes_per_frame; i < count; i += teams) {
        const uint4 *words = (const uint4 *)frames[i].buffer;
        u32 granules = (frames[i].length + sizeof(uint4) - 1) / sizeof(uint4);
#pragma unroll 4
        for (u32 g = thread % lanes_per_frame; g < granules; g += lanes_per_frame) {
            uint4 word = __ldcv(words + g);
            sum += word.x + word.y + word.z + word.w;
        }
    }
    atomicAdd(sink, sum); // or the compiler would drop the reads
}

const void *gpu_worker_kernel(void) {
    return (const void *)run_workers;
}

u32 gpu_worker_state_bytes(void) {
    return WORKER_STATE_BYTES;
}

const void *gpu_read_kernel(void) {
    return (const void *)read_frames;
}
