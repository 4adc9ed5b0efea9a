// Counts what is in the flow table and its pools. A GPU's watchdog counts its own.
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/engine/internal.h"
#include "kernels/flow/table.h"

// A huge page that is first read is the shared page of zeros, which a write may split into small
// ones.
static void touch_before_reading(const struct flow_bucket *first, u32 count) {
    size_t skew = (size_t)first % (size_t)getpagesize();
    madvise((u8 *)first - skew, skew + count * sizeof *first, MADV_POPULATE_WRITE);
}

void engine_count_flows(struct engine *engine) {
    struct flow_counter *flow_counts = &engine->flow_counts;
    const struct flow_table *table = &engine->configs[0].engine_state.flows;
    if (engine->device->kind != DEVICE_CPU || !engine->uses_flows ||
        monotonic_ns() < flow_counts->due_ns)
        return;
    u32 count = min_u32(table->bucket_count - flow_counts->next_bucket, COUNT_STEP_BUCKETS);
    const struct flow_bucket *buckets = &table->buckets[flow_counts->next_bucket];
    u32 now_s = clock_steady_ns() / NS_PER_S;
    if (!flow_counts->due_ns)
        touch_before_reading(buckets, count);
    for (u32 i = 0; i < count; i++)
        flow_counts->so_far += bucket_live_flows(&buckets[i], now_s);
    flow_counts->next_bucket += count;
    if (flow_counts->next_bucket < table->bucket_count)
        return;
    *flow_counts = (struct flow_counter){.last.flows = flow_counts->so_far,
                                         .due_ns = monotonic_ns() + NS_PER_S};
    for (u32 i = 0; i < POOL_COUNT; i++) {
        flow_counts->last.buffers[i] = pool_buffers_in_use(&table->pools[i], 0, 1, now_s);
        flow_counts->last.evictions[i] = dev_load(&table->pools[i].counts->evictions);
    }
}

struct flow_use engine_flow_use(const struct engine *engine) {
    const struct flow_counts *flow_counts =
        engine->watchdog ? &engine->watchdog->flow_counts : &engine->flow_counts.last;
    struct flow_use use = {.live = sys_load(&flow_counts->flows),
                           .capacity = engine->state_shape.flows};
    for (u32 i = 0; i < POOL_COUNT; i++) {
        use.pools[i].used = sys_load(&flow_counts->buffers[i]);
        use.pools[i].capacity = engine->configs[0].engine_state.flows.pools[i].count;
        use.pools[i].evictions = sys_load(&flow_counts->evictions[i]);
    }
    return use;
}
