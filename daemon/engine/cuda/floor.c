#include <string.h>

#include "daemon/base/threads.h"
#include "daemon/engine/gpu.h"
#include "lib/cuda/calls.h"

// The pauses differ, so that questions do not keep step with the kernel's polling.
static bool ask(struct echo *echo, u64 trip, u64 deadline, u64 *took_ns) {
    enum { LONGEST_PAUSE_NS = 4000, PAUSE_STEP_NS = 377 };
    u64 start = monotonic_ns();
    for (u64 due = start + trip * PAUSE_STEP_NS % LONGEST_PAUSE_NS; start < due;)
        start = monotonic_ns();
    echo->frames[trip % 2] = trip;
    echo->descriptors[trip % 2] = trip;
    __atomic_store_n(&echo->asked, trip, __ATOMIC_RELEASE);
    while (__atomic_load_n(&echo->answer, __ATOMIC_ACQUIRE) != trip)
        if (monotonic_ns() > deadline)
            return false;
    *took_ns = monotonic_ns() - start;
    return true;
}

// The first trip waits for the kernel to start, and does not count.
static bool time_trips(struct echo *echo, u64 *times_ns, u32 count, struct error *error) {
    enum { LIFETIME_S = 1 };
    u32 trips = count + 1;
    u64 lifetime_ns = LIFETIME_S * NS_PER_S;
    void *arguments[] = {(void *)&echo, &trips, &lifetime_ns};
    dim3 one = {1, 1, 1};
    memset(echo, 0, sizeof *echo);
    if (!cuda_ok(cudaLaunchKernel(gpu_echo_kernel(), one, one, arguments, 0, NULL),
                 "measure the latency floor", error))
        return false;
    u64 deadline = monotonic_ns() + lifetime_ns;
    bool answered = ask(echo, 1, deadline, &(u64){0});
    for (u32 i = 0; answered && i < count; i++)
        answered = ask(echo, i + 2, deadline, &times_ns[i]);
    if (!answered) // as under a profiler, where the launch returns only when the kernel has ended
        memset(times_ns, 0, count * sizeof *times_ns);
    return cuda_ok(cudaDeviceSynchronize(), "measure the latency floor", error);
}

bool gpu_time_round_trips(const struct device *device, u64 *times_ns, u32 count,
                          struct error *error) {
    void *echo = NULL;
    bool sound = cuda_ok(cudaSetDevice((int)device->number), "open the GPU", error) &&
                 cuda_ok(cudaHostAlloc(&echo, sizeof(struct echo), cudaHostAllocMapped),
                         "pin host memory for the GPU", error) &&
                 time_trips(echo, times_ns, count, error);
    cudaFreeHost(echo);
    return sound;
}
