// Stands in for cuda/ in a build without nvcc.
#include "daemon/engine/backend.h"
#include "daemon/engine/gpu.h"

static bool fail_without_cuda(struct error *error) {
    return fail(error, "this gpuwire was built without CUDA; install the CUDA toolkit and rebuild");
}

bool gpu_find(struct device_request request, struct device *device, struct error *error) {
    (void)request;
    (void)device;
    return fail_without_cuda(error);
}

bool gpu_time_reading(const struct device *device, struct region memory,
                      const struct frame_extent *frames, u32 count, double *seconds,
                      struct error *error) {
    (void)device;
    (void)memory;
    (void)frames;
    (void)count;
    *seconds = 0;
    return fail_without_cuda(error);
}

// Never reached, since no GPU is ever found.
const struct backend gpu_backend = {0};
