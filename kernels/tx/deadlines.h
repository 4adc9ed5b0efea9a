// The keeper of a gate publishes a send ring's descriptors, each when its mark's time has come.
// It is a thread of the timer block on the GPU, so that it is never inside a batch. On the CPU it
// is the worker's own thread, between steps.
#pragma once

#include "kernels/abi/schedule.h"

// Times share a mark within a quantum, so a pass covers more time than it takes.
enum { DEADLINE_QUANTUM_NS = 128, DEADLINES_PER_PASS = 8 };

// Marks are made only shortly before their time. One that seems further off has wrapped round.
enum { DEADLINE_MOST_AHEAD_NS = 1000000 };

struct deadline_timer {
    struct deadline_ring deadlines;
    u32 first_index; // of the ring, when the gate took it over
    u32 published, next_deadline;
    u32 watch_ns; // for a mark this near it watches the clock alone, since a pass takes longer
};

DEVICE u64 deadline_of(u64 time_ns) {
    return (time_ns + DEADLINE_QUANTUM_NS - 1) / DEADLINE_QUANTUM_NS * DEADLINE_QUANTUM_NS;
}

DEVICE struct deadline_timer deadline_timer_of(const struct deadline_ring *deadlines) {
    u32 first_index = deadlines->producer ? sys_load(deadlines->producer) : 0;
    struct deadline_timer timer = {*deadlines, first_index, 0, 0, 0};
    return timer;
}

// Returns whether descriptors still wait. The worker has fenced them towards the host already, so
// nothing stands between reading the clock and the store.
DEVICE bool deadlines_publish(struct deadline_timer *timer) {
    const struct deadline_ring *deadlines = &timer->deadlines;
    u64 progress = dev_acquire_u64(deadlines->progress);
    if ((u32)progress == timer->published)
        return false;
    u32 pending = (u32)(progress >> 32) - timer->next_deadline;
    u64 entries[DEADLINES_PER_PASS + 1];
    UNROLLED
    for (u32 i = 0; i <= DEADLINES_PER_PASS; i++)
        entries[i] =
            dev_load_u64(&deadlines->entries[(timer->next_deadline + i) & deadlines->mask]);

    u32 now = (u32)clock_wall_ns();
    while (pending && (u32)(entries[0] >> 32) - now - 1 < timer->watch_ns)
        now = (u32)clock_wall_ns();
    u32 passing = pending;
    u32 end = (u32)progress;
    UNROLLED
    for (u32 i = 0; i <= DEADLINES_PER_PASS; i++) {
        u32 ahead = (u32)(entries[i] >> 32) - now;
        if (i < passing &&
            (i == DEADLINES_PER_PASS || (ahead && ahead <= DEADLINE_MOST_AHEAD_NS))) {
            passing = i;
            end = (u32)entries[i];
        }
    }
    for (u32 i = 0; i < passing; i++)
        dev_store(&deadlines->passed[timer->next_deadline++ & deadlines->mask], now);
    if (end != timer->published)
        sys_store(deadlines->producer, timer->first_index + end);
    timer->published = end;
    return end != (u32)progress;
}

#ifndef __CUDACC__

struct deadline_timers {
    u32 count;
    struct deadline_timer all[MAX_SCHEDULES];
};

DEVICE void deadline_timers_start(struct deadline_timers *timers,
                                  const struct schedules_config *schedules) {
    timers->count = 0;
    for (u32 i = 0; i < schedules->count; i++)
        if (schedules->timed_queues[i].deadlines.producer)
            timers->all[timers->count++] = deadline_timer_of(&schedules->timed_queues[i].deadlines);
}

// Returns once nothing waits, which is a lead away at most.
DEVICE void deadlines_publish_all(struct deadline_timers *timers) {
    for (bool waits = timers->count; waits;) {
        waits = false;
        sys_release_fence();
        for (u32 i = 0; i < timers->count; i++)
            waits |= deadlines_publish(&timers->all[i]);
    }
}

#endif
