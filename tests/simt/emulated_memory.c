// lib/gpu_memory.h for the emulated GPU, whose memory is the host's.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/base/memory.h"
#include "lib/gpu_memory.h"

#define WRAP(function) __typeof__(function) emulated_##function __asm__("__wrap_" #function)

WRAP(gpu_orders_device_writes);
WRAP(gpu_memory_allocate);
WRAP(gpu_memory_free);
WRAP(gpu_memory_write);
WRAP(gpu_exports_dmabuf);
WRAP(gpu_memory_export);
WRAP(gpu_memory_stop_exporting);
WRAP(gpu_pin);
WRAP(gpu_unpin);
WRAP(gpu_map_register);
WRAP(gpu_unmap_register);

static bool exports = true;

bool emulated_gpu_orders_device_writes(UNUSED u32 gpu) {
    return true;
}

bool emulated_gpu_memory_allocate(UNUSED u32 gpu, size_t bytes, struct region *region,
                                  struct error *error) {
    return region_map_lazily(region, bytes, error);
}

void emulated_gpu_memory_free(struct region *region) {
    region_unmap(region);
}

bool emulated_gpu_memory_write(void *target, const void *source, size_t bytes,
                               UNUSED struct error *error) {
    return memcpy(target, source, bytes);
}

bool emulated_gpu_exports_dmabuf(UNUSED u32 gpu) {
    return true;
}

// The ConnectX model never maps a dmabuf, so an empty file will do.
int emulated_gpu_memory_export(UNUSED struct region memory) {
    return exports ? memfd_create("dmabuf", MFD_CLOEXEC) : -1;
}

void emulated_gpu_memory_stop_exporting(void) {
    exports = false;
}

bool emulated_gpu_pin(UNUSED u32 gpu, UNUSED struct region region, UNUSED struct error *error) {
    return true;
}

void emulated_gpu_unpin(UNUSED struct region region) {
}

// With GPUWIRE_LOSE_DOORBELLS set, the mapping works but leads nowhere, as behind a strict IOMMU.
u64 *emulated_gpu_map_register(UNUSED u32 gpu, void *address, UNUSED struct error *error) {
    static u64 nowhere;
    return getenv("GPUWIRE_LOSE_DOORBELLS") ? &nowhere : address;
}

void emulated_gpu_unmap_register(UNUSED void *address) {
}
