#include "daemon/base/threads.h"
#include "daemon/engine/gpu.h"
#include "lib/cuda/calls.h"

// The best of several shapes and tries, since a ceiling must not flatter what is held against it.
static bool time_best_read(const struct device *device, void *frames, u32 count, void *sink,
                           double *seconds, struct error *error) {
    enum { TRIES = 3, THREADS = 1024 };
    dim3 grid = {2 * device->places, 1, 1};
    dim3 block = {THREADS, 1, 1};
    *seconds = 0;
    for (u32 lanes = 4; lanes <= 32; lanes *= 2) {
        void *arguments[] = {(void *)&frames, &count, &lanes, (void *)&sink};
        for (u32 try = 0; try < TRIES; try++) {
            u64 start = monotonic_ns();
            cudaError_t status =
                cudaLaunchKernel(gpu_read_kernel(), grid, block, arguments, 0, NULL);
            // Polled, because waking from a blocking wait would count as reading time.
            if (status == cudaSuccess)
                do
                    status = cudaStreamQuery(NULL);
                while (status == cudaErrorNotReady);
            double took = (double)(monotonic_ns() - start) / NS_PER_S;
            if (!cuda_ok(status, "measure the PCIe ceiling", error))
                return false;
            if (*seconds == 0 || took < *seconds)
                *seconds = took;
        }
    }
    return true;
}

bool gpu_time_reading(const struct device *device, struct region memory,
                      const struct frame_extent *frames, u32 count, double *seconds,
                      struct error *error) {
    if (!cuda_ok(cudaSetDevice((int)device->number), "open the GPU", error) ||
        !cuda_pin(memory, error))
        return false;
    size_t bytes = count * sizeof *frames;
    void *extents = NULL;
    bool sound = cuda_ok(cudaMalloc(&extents, bytes + sizeof(u32)), "allocate GPU memory", error) &&
                 cuda_ok(cudaMemcpy(extents, frames, bytes, cudaMemcpyHostToDevice),
                         "fill GPU memory", error) &&
                 time_best_read(device, extents, count, (char *)extents + bytes, seconds, error);
    cudaFree(extents);
    cudaHostUnregister(memory.start);
    return sound;
}
