// The watchdog block. CUDA cannot kill a kernel, so this block traps when the host asks, which ends
// the workers wherever they are. Meanwhile it counts the flows and their buffers.
#pragma once

#include "kernels/abi/worker_config.h"
#include "kernels/flow/table.h"

// Every thread calls it with its share, and the leader gets the total.
DEVICE u32 watchdog_total(u32 own) {
    __shared__ u32 total;
    if (thread_is_leader())
        total = 0;
    block_sync();
    block_atomic_add(&total, own);
    block_sync();
    return thread_is_leader() ? total : 0;
}

DEVICE void watchdog_count(const struct flow_table *table, struct flow_counts *counts, u32 now_s) {
    u32 own = 0;
    FOR_EACH_THREAD (i, table->bucket_count)
        own += bucket_live_flows(&table->buckets[i], now_s);
    u32 flows = watchdog_total(own);
    if (thread_is_leader())
        sys_store(&counts->flows, flows);
    for (u32 i = 0; i < POOL_COUNT; i++) {
        const struct buffer_pool *pool = &table->pools[i];
        u32 buffers =
            watchdog_total(pool_buffers_in_use(pool, thread_index(), WORKER_THREADS, now_s));
        if (!thread_is_leader())
            continue;
        sys_store(&counts->buffers[i], buffers);
        sys_store(&counts->evictions[i], dev_load(&pool->counts->evictions));
    }
}

// Every thread calls it.
DEVICE_CALL void watchdog_run(const struct worker_config *config) {
    enum { COUNT_INTERVAL_NS = 1000000000, PAUSE_NS = 200000 };
    u64 started_ns = clock_wall_ns();
    u64 counted_ns = 0;
    for (;;) {
        u64 now_ns = clock_wall_ns();
        u32 command = thread_is_leader() ? sys_acquire(&config->link->command) : (u32)COMMAND_RUN;
        if (command == COMMAND_TRAP) {
            sys_store(&config->link->state, WORKER_TRAPPED);
            __threadfence_system();
            __trap();
        }
        if (block_any(command == COMMAND_STOP ||
                      (config->lifetime_ns && now_ns > started_ns + config->lifetime_ns)))
            return;
        if (!block_any(thread_is_leader() && now_ns - counted_ns >= COUNT_INTERVAL_NS)) {
            __nanosleep(PAUSE_NS);
            continue;
        }
        watchdog_count(&config->engine_state.flows, &config->link->flow_counts,
                       clock_steady_ns() / 1000000000);
        counted_ns = now_ns;
    }
}
