// The keeper of a gate publishes a send ring's descriptors, each when its mark's time has come.
// It is a thread of the timer block on the GPU, so that it is never inside a batch. On the CPU it
// is the worker's own thread, between steps.
#pragma once

#include "kernels/tx/timed_queue.h"

// Times share a mark within a quantum, so a pass covers more time than it takes.
enum { MARK_QUANTUM_NS = 128, MARKS_PER_PASS = 8 };

// Marks are made only shortly before their time. One that seems further off has wrapped round.
enum { MARK_MOST_AHEAD_NS = 1000000 };

struct gate_keeper {
    struct gate gate;
    u32 first_index; // of the ring, when the gate took it over
    u32 published, next_mark;
    u32 watch_ns; // for a mark this near it watches the clock alone, since a pass takes longer
};

DEVICE u64 mark_time_of(u64 time_ns) {
    return (time_ns + MARK_QUANTUM_NS - 1) / MARK_QUANTUM_NS * MARK_QUANTUM_NS;
}

DEVICE struct gate_keeper gate_keeper_of(const struct gate *gate) {
    u32 first_index = gate->producer ? sys_load(gate->producer) : 0;
    struct gate_keeper keeper = {*gate, first_index, 0, 0, 0};
    return keeper;
}

// Returns whether descriptors still wait. The worker has fenced them towards the host already, so
// nothing stands between reading the clock and the store.
DEVICE bool gate_pass(struct gate_keeper *keeper) {
    const struct gate *gate = &keeper->gate;
    u64 progress = dev_acquire_u64(gate->progress);
    if ((u32)progress == keeper->published)
        return false;
    u32 pending = (u32)(progress >> 32) - keeper->next_mark;
    u64 marks[MARKS_PER_PASS + 1];
    UNROLLED
    for (u32 i = 0; i <= MARKS_PER_PASS; i++)
        marks[i] = dev_load_u64(&gate->marks[(keeper->next_mark + i) & gate->mask]);

    u32 now = (u32)clock_wall_ns();
    while (pending && (u32)(marks[0] >> 32) - now - 1 < keeper->watch_ns)
        now = (u32)clock_wall_ns();
    u32 passing = pending;
    u32 end = (u32)progress;
    UNROLLED
    for (u32 i = 0; i <= MARKS_PER_PASS; i++) {
        u32 ahead = (u32)(marks[i] >> 32) - now;
        if (i < passing && (i == MARKS_PER_PASS || (ahead && ahead <= MARK_MOST_AHEAD_NS))) {
            passing = i;
            end = (u32)marks[i];
        }
    }
    for (u32 i = 0; i < passing; i++)
        dev_store(&gate->passed[keeper->next_mark++ & gate->mask], now);
    if (end != keeper->published)
        sys_store(gate->producer, keeper->first_index + end);
    keeper->published = end;
    return end != (u32)progress;
}

#ifndef __CUDACC__

struct gate_keepers {
    u32 count;
    struct gate_keeper all[MAX_SCHEDULES];
};

DEVICE void gates_take_over(struct gate_keepers *keepers, const struct schedules *schedules) {
    keepers->count = 0;
    for (u32 i = 0; i < schedules->count; i++)
        if (schedules->lines[i].gate.producer)
            keepers->all[keepers->count++] = gate_keeper_of(&schedules->lines[i].gate);
}

// Returns once nothing waits, which is a lead away at most.
DEVICE void gates_pass_all(struct gate_keepers *keepers) {
    for (bool waits = keepers->count; waits;) {
        waits = false;
        sys_release_fence();
        for (u32 i = 0; i < keepers->count; i++)
            waits |= gate_pass(&keepers->all[i]);
    }
}

#endif
