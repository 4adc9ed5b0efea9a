// A block that stands by. CUDA cannot end a kernel, so this one traps when the host asks, which
// ends the workers wherever they are. Meanwhile it counts the flows.
#pragma once

#include "kernels/worker_plan.h"

// Every lane calls it.
DEVICE_CALL void sentinel_run(const struct worker_plan *plan) {
    enum { COUNT_INTERVAL_NS = 1000000000, PAUSE_NS = 200000 };
    __shared__ u32 flows;
    const struct flow_table *table = &plan->common.flows;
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
        if (lane_leads())
            flows = 0;
        if (lanes_any(order == ORDER_STOP ||
                      (plan->lifetime_ns && now_ns > started_ns + plan->lifetime_ns)))
            return;
        if (!lanes_any(lane_leads() && now_ns - counted_ns >= COUNT_INTERVAL_NS)) {
            __nanosleep(PAUSE_NS);
            continue;
        }
        u32 own = 0;
        FOR_EACH_LANE (i, table->bucket_count)
            own += bucket_live_flows(&table->buckets[i], now_ns / 1000000000);
        lanes_claim(&flows, own);
        lanes_sync();
        if (lane_leads())
            outside_store(&plan->link->flows, flows);
        counted_ns = now_ns;
    }
}
