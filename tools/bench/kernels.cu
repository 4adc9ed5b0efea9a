#include "kernels/abi/gpu_kernels.h"

#include "tools/bench/nic_emulator.h"

static __global__ void read_frames(const struct frame_extent *frames, u32 count,
                                   u32 threads_per_frame, u32 *sink) {
    u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
    u32 tiles = gridDim.x * blockDim.x / threads_per_frame;
    u32 sum = 0;
    for (u32 i = thread / threads_per_frame; i < count; i += tiles) {
        const uint4 *words = (const uint4 *)frames[i].buffer;
        u32 vectors = (frames[i].length + sizeof(uint4) - 1) / sizeof(uint4);
#pragma unroll 4
        for (u32 g = thread % threads_per_frame; g < vectors; g += threads_per_frame) {
            uint4 word = __ldcv(words + g);
            sum += word.x + word.y + word.z + word.w;
        }
    }
    atomicAdd(sink, sum); // or the compiler would drop the reads
}

static __global__ void answer_echoes(volatile struct echo *echo, u32 trips, u64 lifetime_ns) {
    u64 deadline = clock_wall_ns() + lifetime_ns;
    for (u64 answered = 0; answered < trips && clock_wall_ns() < deadline;) {
        u64 asked = echo->asked;
        if (asked != answered)
            echo->answer = echo->frames[echo->descriptors[asked % 2] % 2];
        answered = asked;
    }
}

static __global__ void __launch_bounds__(WORKER_THREADS, EMULATORS_PER_MULTIPROCESSOR)
    emulate_nic(struct nic_job *jobs) {
    __shared__ struct nic_emulator emulator;
    FOR_EACH_THREAD (i, sizeof emulator / sizeof(u32))
        ((u32 *)&emulator)[i] = 0;
    block_sync();
    if (thread_is_leader())
        emulator.job = jobs[blockIdx.x];
    block_sync();
    emulator_run(&emulator);
    if (thread_is_leader())
        jobs[blockIdx.x] = emulator.job;
}

const void *gpu_read_kernel(void) {
    return (const void *)read_frames;
}

const void *gpu_echo_kernel(void) {
    return (const void *)answer_echoes;
}

const void *gpu_nic_kernel(void) {
    return (const void *)emulate_nic;
}
