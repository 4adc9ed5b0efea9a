// A block that stands by. CUDA cannot end a kernel, so this one traps when the host asks, which
// ends the workers wherever they are. Meanwhile it counts the flows and their buffers.
#pragma once

#include "kernels/worker_plan.h"

// Every lane calls it with its share, and the leader gets the total.
DEVICE u32 sentinel_total(u32 own) {
    __shared__ u32 total;
    if (lane_leads())
        total = 0;
    lanes_sync();
    lanes_claim(&total, own);
    lanes_sync();
    return lane_leads() ? total : 0;
}

DEVICE void sentinel_count(const struct flow_table *table, struct flow_census *census, u32 now_s) {
    u32 own = 0;
    FOR_EACH_LANE (i, table->bucket_count)
        own += bucket_live_flows(&table->buckets[i], now_s);
    u32 flows = sentinel_total(own);
    if (lane_leads())
        outside_store(&census->flows, flows);
    for (u32 i = 0; i < POOL_COUNT; i++) {
        const struct buffer_pool *pool = &table->pools[i];
        u32 buffers = sentinel_total(pool_buffers_in_use(pool, lane_index(), LANE_COUNT, now_s));
        if (!lane_leads())
            continue;
        outside_store(&census->buffers[i], buffers);
        outside_store(&census->evictions[i], common_load(&pool->counts->evictions));
    }
}

// Every lane calls it.
DEVICE_CALL void sentinel_run(const struct worker_plan *plan) {
    enum { COUNT_INTERVAL_NS = 1000000000, PAUSE_NS = 200000 };
    u64 started_ns = lane_clock_ns();
    u64 counted_ns = 0;
    for (;;) {
        u64 now_ns = lane_clock_ns();
        u32 order = lane_leads() ? outside_acquire(&plan->link->order) : (u32)ORDER_RUN;
        if (order == ORDER_TRAP) {
            outside_store(&plan->link->state, WORKER_TRAPPED);
            __threadfence_system();
            __trap();
        }
        if (lanes_any(order == ORDER_STOP ||
                      (plan->lifetime_ns && now_ns > started_ns + plan->lifetime_ns)))
            return;
        if (!lanes_any(lane_leads() && now_ns - counted_ns >= COUNT_INTERVAL_NS)) {
            __nanosleep(PAUSE_NS);
            continue;
        }
        sentinel_count(&plan->common.flows, &plan->link->census, lane_steady_ns() / 1000000000);
        counted_ns = now_ns;
    }
}
