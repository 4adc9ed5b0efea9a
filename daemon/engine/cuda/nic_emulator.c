#include "daemon/engine/gpu.h"
#include "kernels/abi/sizes.h"
#include "lib/cuda/calls.h"

// Not the default stream, which would wait for the workers.
static cudaStream_t stream;

bool gpu_nic_load(const struct device *device, struct error *error) {
    struct cudaFuncAttributes attributes;
    return cuda_ok(cudaSetDevice((int)device->number), "open the GPU", error) &&
           cuda_ok(cudaFuncGetAttributes(&attributes, gpu_nic_kernel()), "load the NIC kernel",
                   error) &&
           cuda_ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking),
                   "create a CUDA stream", error);
}

bool gpu_nic_emulate(struct nic_job *jobs, u32 count, struct error *error) {
    void *arguments[] = {(void *)&jobs};
    return cuda_ok(cudaLaunchKernel(gpu_nic_kernel(), (dim3){count, 1, 1},
                                    (dim3){WORKER_THREADS, 1, 1}, arguments, 0, stream),
                   "launch the NIC kernel", error) &&
           cuda_ok(cudaStreamSynchronize(stream), "run the NIC kernel", error);
}
