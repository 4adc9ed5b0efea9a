// What the rest of the daemon asks of a GPU beyond running workers. A build without CUDA answers
// each with an error.
#pragma once

#include "daemon/base/memory.h"
#include "daemon/engine/device.h"
#include "kernels/abi/gpu_kernels.h"

struct gpu_facts {
    u32 number;
    char name[256];
    char address[16]; // on PCI, as sysfs writes it
    bool usable;
    struct error why_not;
    bool orders_device_writes;
};

// Appends a struct gpu_facts for each GPU, and opens none. Fails if there is none.
bool gpu_list(struct vector *gpus, struct error *error);

// Fills in the requested GPU, or the first usable one.
bool gpu_find(struct device_request request, struct device *device, struct error *error);

// The time in which the whole GPU reads these frames from `memory` once, doing nothing else.
// No engine may be running.
bool gpu_time_reading(const struct device *device, struct region memory,
                      const struct frame_extent *frames, u32 count, double *seconds,
                      struct error *error);

// The times from a CPU's word to the answer of a waiting kernel, which makes two dependent reads of
// host memory and nothing else. They are 0 if it does not answer in a second. No engine may be
// running.
bool gpu_time_round_trips(const struct device *device, u64 *times_ns, u32 count,
                          struct error *error);

// Whether a running kernel sees another device's writes to GPU memory in the order they were made.
bool gpu_orders_device_writes(const struct device *device);

// Cleared memory that a NIC may be given. Free it even after a failure, and never beside an engine.
bool gpu_memory_allocate(const struct device *device, size_t bytes, struct region *memory,
                         struct error *error);
bool gpu_memory_write(void *target, const void *source, size_t bytes, struct error *error);
bool gpu_exports_dmabuf(u32 number);
// Returns a dmabuf, or -1 where the driver has none.
int gpu_memory_export(struct region memory);
void gpu_memory_free(struct region *memory);

// Returns the address at which kernels reach a device's register, or NULL.
u64 *gpu_map_register(const struct device *device, void *address, struct error *error);
void gpu_unmap_register(void *address);

// Runs the benchmark's NIC kernel to its end, beside the engine. Loading it must come before the
// engine starts.
bool gpu_nic_load(const struct device *device, struct error *error);
bool gpu_nic_play(struct nic_play *plays, u32 count, struct error *error);
