// The CUDA kernels, as the host code that launches them sees them.
#pragma once

#include "lib/short_names.h"

#ifdef __cplusplus
extern "C" {
#endif

// The persistent kernel: a block of WORKER_THREADS threads for each part of each worker, with at
// least LEAST_SHARED_BYTES of dynamic shared memory. Its arguments are `struct worker_config
// *configs` and `struct placement *placement`, which may be NULL.
const void *gpu_worker_kernel(void);

// Stores clock_steady_ns. Its one argument is `u64 *now_ns`.
const void *gpu_clock_kernel(void);

// Stores the multiprocessor of each block. Its one argument is `u8 *sms`.
const void *gpu_locate_kernel(void);

struct frame_extent {
    u64 buffer;
    u64 length;
};

// Reads frames and does nothing with them, to measure what PCIe allows. Its arguments are
// `const struct frame_extent *frames`, `u32 count`, `u32 threads_per_frame` and `u32 *sink`.
const void *gpu_read_kernel(void);

// In host memory, with each word on its own pair of cache lines.
struct echo {
    u64 asked __attribute__((aligned(128)));          // counts from 1
    u64 descriptors[2] __attribute__((aligned(128))); // the one for `asked` is an index of `frames`
    u64 frames[2] __attribute__((aligned(128)));
    u64 answer __attribute__((aligned(128)));
};

// One thread that does the least that any worker must: when `asked` moves, it reads a descriptor,
// then the frame, and answers with that. Its arguments are `struct echo *echo`, `u32 trips` and
// `u64 lifetime_ns`, and it ends when either runs out.
const void *gpu_echo_kernel(void);

// Emulates the NIC for the benchmark: a block of WORKER_THREADS threads for each queue. Its
// argument is `struct nic_job *jobs`.
struct nic_job;
enum { EMULATORS_PER_MULTIPROCESSOR = 2 };
const void *gpu_nic_kernel(void);

#ifdef __cplusplus
}
#endif
