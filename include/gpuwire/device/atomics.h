// Loads, stores, atomics and fences at two scopes.
//
// sys_* is system scope: for memory that is shared with a NIC, Linux or a host thread. Each such
// word has one writer, because PCIe offers no atomics. dev_* is device scope: for memory that only
// the blocks of one GPU share, or the threads of the CPU engine.
#pragma once

#include "gpuwire/device/threads.h"

// The widest load and store, and the unit in which frames cross PCIe.
struct __attribute__((aligned(16))) vec16 {
    u64 low, high;
};

enum { VEC16_BYTES = sizeof(struct vec16) };

DEVICE u32 vec16_count(u32 bytes) {
    return (bytes + VEC16_BYTES - 1) / VEC16_BYTES;
}

#ifdef __CUDACC__
#include "gpuwire/device/atomics_gpu.h"
#else
#include "gpuwire/device/atomics_cpu.h"
#endif
