#include "daemon/engine/clock.h"

#include <limits.h>

// The least by which TAI is ahead of a reading as it arrives, or LLONG_MAX if none does. That
// includes the way across PCIe, which a store to a ring's index also has to go.
static long long watch_readings(const struct clock_link *link) {
    enum { READINGS = 16, PATIENCE_NS = 200000 };
    long long least = LLONG_MAX;
    u64 last = sys_load_u64(&link->device_ns);
    u64 deadline = monotonic_ns() + PATIENCE_NS;
    for (u32 seen = 0; seen < READINGS && monotonic_ns() < deadline;) {
        u64 reading = sys_load_u64(&link->device_ns);
        if (reading == last)
            continue;
        long long ahead = (long long)(clock_tai_ns() - reading);
        least = ahead < least ? ahead : least;
        last = reading;
        seen++;
    }
    return least;
}

// Whatever delays a reading only raises it, so the least of the last few rounds is the best. Clocks
// that differ by 50 ppm drift 0.2 us in that time.
static void *keep_clock(void *argument) {
    enum { ROUNDS = 4 };
    struct clock_sync *keeper = argument;
    long long rounds[ROUNDS] = {LLONG_MAX, LLONG_MAX, LLONG_MAX, LLONG_MAX};
    for (u32 round = 0; !keeper->stop; round++) {
        long long least = rounds[round % ROUNDS] = watch_readings(keeper->link);
        for (u32 i = 0; i < ROUNDS; i++)
            least = rounds[i] < least ? rounds[i] : least;
        if (least != LLONG_MAX)
            sys_store_u64(&keeper->link->offset_ns, least ? (u64)least : 1);
        sleep_ns(NS_PER_MS);
    }
    return NULL;
}

bool clock_sync_start(struct clock_sync *keeper, struct clock_link *link, struct error *error) {
    keeper->link = link;
    return thread_start(&keeper->thread, "gw-clock", keep_clock, keeper, error);
}

void clock_sync_stop(struct clock_sync *keeper) {
    keeper->stop = true;
    thread_join(&keeper->thread);
}
