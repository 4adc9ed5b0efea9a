// Publishes a send ring's descriptors as their deadlines pass; see struct deadline_ring. On a GPU a
// thread of the timer block does this, so that no batch delays it. On the CPU the worker's own
// thread does, between steps.
#pragma once

#include "kernels/abi/schedule.h"

// Times are rounded up to a quantum, so that a pass covers more time than it takes.
enum { DEADLINE_QUANTUM_NS = 128, DEADLINES_PER_PASS = 8 };

// A deadline is written only shortly before it is due. One that seems further off is long past.
enum { DEADLINE_MAX_AHEAD_NS = 1000000 };

struct deadline_timer {
    struct deadline_ring deadlines;
    u32 first_index; // the send ring's producer index at the start
    u32 published, next_deadline;
    u32 watch_ns; // it spins on the clock for a deadline this near, as a pass takes longer
};

DEVICE u64 deadline_of(u64 time_ns) {
    return (time_ns + DEADLINE_QUANTUM_NS - 1) / DEADLINE_QUANTUM_NS * DEADLINE_QUANTUM_NS;
}

DEVICE struct deadline_timer deadline_timer_of(const struct deadline_ring *deadlines) {
    u32 first_index = deadlines->producer ? sys_load(deadlines->producer) : 0;
    return (struct deadline_timer){.deadlines = *deadlines, .first_index = first_index};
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
        if (i < passing && (i == DEADLINES_PER_PASS || (ahead && ahead <= DEADLINE_MAX_AHEAD_NS))) {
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
