// Stands in for cuda/ in a build without nvcc. No GPU is ever found, so nothing else is reached.
#include "daemon/engine/backend.h"
#include "daemon/engine/gpu.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static bool fail_without_cuda(struct error *error) {
    return fail(error, "this gpuwire was built without CUDA; install the CUDA toolkit and rebuild");
}

bool gpu_list(struct vector *gpus, struct error *error) {
    return fail_without_cuda(error);
}

bool gpu_find(struct device_request request, struct device *device, struct error *error) {
    return fail_without_cuda(error);
}

bool gpu_time_reading(const struct device *device, struct region memory,
                      const struct frame_extent *frames, u32 count, double *seconds,
                      struct error *error) {
    return fail_without_cuda(error);
}

bool gpu_time_round_trips(const struct device *device, u64 *times_ns, u32 count,
                          struct error *error) {
    return fail_without_cuda(error);
}

bool gpu_orders_device_writes(const struct device *device) {
    return false;
}

bool gpu_memory_allocate(const struct device *device, size_t bytes, struct region *memory,
                         struct error *error) {
    return fail_without_cuda(error);
}

bool gpu_memory_write(void *target, const void *source, size_t bytes, struct error *error) {
    return fail_without_cuda(error);
}

bool gpu_exports_dmabuf(u32 number) {
    return false;
}

int gpu_memory_export(struct region memory) {
    return -1;
}

void gpu_memory_free(struct region *memory) {
}

u64 *gpu_map_register(const struct device *device, void *address, struct error *error) {
    fail_without_cuda(error);
    return NULL;
}

void gpu_unmap_register(void *address) {
}

bool gpu_nic_load(const struct device *device, struct error *error) {
    return fail_without_cuda(error);
}

bool gpu_nic_play(struct nic_play *plays, u32 count, struct error *error) {
    return fail_without_cuda(error);
}

const struct backend_ops gpu_backend = {0};
