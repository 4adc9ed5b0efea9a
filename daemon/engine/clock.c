#include "daemon/engine/clock.h"

#include <limits.h>

// Returns the least difference between TAI and a GPU timestamp as it arrives, or LLONG_MAX if too
// few arrive. It includes the delay across PCIe, which a store to a ring's index has too. The first
// reading may date from before another process's turn on the GPU, and this thread may be preempted
// at the last, so only one between them is sure to be fresh.
static long long watch_readings(const struct clock_link *link) {
    enum { LEAST_READINGS = 3, READINGS = 16, TIMEOUT_NS = 200000 };
    long long least = LLONG_MAX;
    u64 last = sys_load_u64(&link->device_ns);
    u64 deadline = monotonic_ns() + TIMEOUT_NS;
    u32 seen = 0;
    while (seen < READINGS && monotonic_ns() < deadline) {
        u64 reading = sys_load_u64(&link->device_ns);
        if (reading == last)
            continue;
        long long ahead = (long long)(clock_tai_ns() - reading);
        least = ahead < least ? ahead : least;
        last = reading;
        seen++;
    }
    return seen >= LEAST_READINGS ? least : LLONG_MAX;
}

// Whatever delays a reading only raises it, so the least of the last few rounds is the best. Clocks
// that differ by 50 ppm drift 0.2 us in that time.
static void *sync_clock(void *argument) {
    enum { ROUNDS = 4 };
    struct clock_sync *sync = argument;
    long long rounds[ROUNDS] = {LLONG_MAX, LLONG_MAX, LLONG_MAX, LLONG_MAX};
    for (u32 round = 0; !sync->stop; round++) {
        long long least = rounds[round % ROUNDS] = watch_readings(sync->link);
        for (u32 i = 0; i < ROUNDS; i++)
            least = rounds[i] < least ? rounds[i] : least;
        if (least != LLONG_MAX)
            sys_store_u64(&sync->link->offset_ns, least ? (u64)least : 1);
        sleep_ns(NS_PER_MS);
    }
    return NULL;
}

bool clock_sync_start(struct clock_sync *sync, struct clock_link *link, struct error *error) {
    sync->link = link;
    return thread_start(&sync->thread, "gw-clock", sync_clock, sync, error);
}

void clock_sync_stop(struct clock_sync *sync) {
    sync->stop = true;
    thread_join(&sync->thread);
}
