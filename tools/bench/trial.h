// One period of offered load, and its results.
#pragma once

#include "tools/bench/pace.h"
#include "tools/bench/quantiles.h"

struct trial {
    enum pace_kind pace;
    double rate; // packets a second, over all queues, for PACE_CLOCK
    double seconds;
    bool stop_at_loss;

    u64 packets, bytes, lost;
    double elapsed;   // until the last buffer returned
    double cpu_share; // of one core, that the whole process took meanwhile
    struct histogram latency;
};

static inline double trial_packet_rate(const struct trial *trial) {
    return (double)trial->packets / trial->elapsed;
}

// The queues' ticks are spread over the interval.
static inline struct pace trial_pace(const struct trial *trial, u32 queue, u32 queues) {
    struct pace pace = {.kind = trial->pace,
                        .stop_at_loss = trial->stop_at_loss,
                        .duration_ns = (u64)(trial->seconds * 1e9)};
    if (trial->pace == PACE_CLOCK) {
        pace.interval_ns = 1e9 * queues / trial->rate;
        pace.phase = (double)queue / queues;
        pace.tick_limit = (u64)(trial->seconds * 1e9 / pace.interval_ns) + 1;
    }
    return pace;
}
