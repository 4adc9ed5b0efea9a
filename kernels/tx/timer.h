// The GPU's timer block. Its first warp syncs the clock with the host's, and each thread of the
// other warps serves a deadline ring. It has no barriers, and waits only for other blocks.
#pragma once

#include "kernels/abi/worker_config.h"
#include "kernels/tx/deadlines.h"

enum { TIMER_RING_WARPS = WORKER_THREADS / 32 - 1, TIMER_MAX_RINGS = 32 * TIMER_RING_WARPS };

#ifdef __CUDACC__

DEVICE void timer_sync_clock(const struct worker_config *configs, u32 count) {
    const struct schedules_config *any = &configs[0].schedules;
    for (u32 i = 0; i < count; i++) {
        while (configs[i].schedules.count && !dev_load(configs[i].schedules.ended)) {
            sys_store_u64(&any->clock->device_ns, clock_wall_ns());
            dev_store_u64(any->device_offset_ns, sys_load_u64(&any->clock->offset_ns));
        }
    }
}

// Finds the deadline ring with that number, and returns its worker's schedules, or NULL.
DEVICE const struct schedules_config *timer_find_ring(const struct worker_config *configs,
                                                      u32 count, u32 number,
                                                      struct deadline_ring *deadlines) {
    for (u32 i = 0; i < count; i++) {
        const struct schedules_config *schedules = &configs[i].schedules;
        for (u32 q = 0; q < schedules->count; q++) {
            if (schedules->timed_queues[q].deadlines.producer && number-- == 0) {
                *deadlines = schedules->timed_queues[q].deadlines;
                return schedules;
            }
        }
    }
    return NULL;
}

// A worker ends only after its last `progress`, so one more pass then finds everything.
DEVICE void timer_serve_ring(const struct worker_config *configs, u32 count, u32 number) {
    enum { PASSES_PER_LOOK = 64, WATCH_NS = 2000 };
    struct deadline_ring deadlines;
    const struct schedules_config *owner = timer_find_ring(configs, count, number, &deadlines);
    if (!owner)
        return;
    struct deadline_timer timer = deadline_timer_of(&deadlines);
    // Only a thread that is alone in its warp may spin, or it would hold up the others.
    if (number < TIMER_RING_WARPS &&
        !timer_find_ring(configs, count, number + TIMER_RING_WARPS, &deadlines))
        timer.watch_ns = WATCH_NS;
    const u32 *owner_ended = owner->ended;
    for (bool ended = false, waits = false; !ended || waits;) {
        ended = dev_load(owner_ended);
        if (ended)
            sys_acquire_fence();
        for (u32 pass = 0; pass < PASSES_PER_LOOK; pass++)
            waits = deadlines_publish(&timer);
    }
}

DEVICE_CALL void timer_run(const struct worker_config *configs, u32 count) {
    u32 warp = thread_index() / 32;
    if (warp)
        timer_serve_ring(configs, count, thread_index() % 32 * TIMER_RING_WARPS + warp - 1);
    else if (thread_is_leader())
        timer_sync_clock(configs, count);
}

#endif
