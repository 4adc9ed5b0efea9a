// Counts the live flows and the buffers in use on a CPU. On a GPU, the watchdog counts them.
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/engine/internal.h"

// A huge page that is read before it is written maps the shared zero page, which a later write may
// split into small pages.
static void touch_before_reading(const struct flow_bucket *first, u32 count) {
    size_t skew = (size_t)first % (size_t)getpagesize();
    madvise((u8 *)first - skew, skew + count * sizeof *first, MADV_POPULATE_WRITE);
}

void engine_count_flows(struct engine *engine) {
    struct flow_counter *counter = &engine->flow_counts;
    const struct flow_table *table = &engine->configs[0].engine_state.flows;
    if (engine->device->kind != DEVICE_CPU || !engine->uses_flows ||
        monotonic_ns() < counter->due_ns)
        return;
    u32 count = min_u32(table->bucket_count - counter->next_bucket, COUNT_STEP_BUCKETS);
    const struct flow_bucket *buckets = &table->buckets[counter->next_bucket];
    u32 now_s = clock_steady_ns() / NS_PER_S;
    if (!counter->due_ns)
        touch_before_reading(buckets, count);
    for (u32 i = 0; i < count; i++)
        counter->so_far += bucket_live_flows(&buckets[i], now_s);
    counter->next_bucket += count;
    if (counter->next_bucket < table->bucket_count)
        return;
    *counter =
        (struct flow_counter){.last.flows = counter->so_far, .due_ns = monotonic_ns() + NS_PER_S};
    for (u32 i = 0; i < POOL_COUNT; i++) {
        counter->last.buffers[i] = pool_buffers_in_use(&table->pools[i], 0, 1, now_s);
        counter->last.evictions[i] = dev_load(&table->pools[i].counts->evictions);
    }
}

struct flow_use engine_flow_use(const struct engine *engine) {
    const struct flow_counts *counts =
        engine->watchdog ? &engine->watchdog->flow_counts : &engine->flow_counts.last;
    struct flow_use use = {.live = sys_load(&counts->flows), .capacity = engine->state_shape.flows};
    for (u32 i = 0; i < POOL_COUNT; i++) {
        use.pools[i].used = sys_load(&counts->buffers[i]);
        use.pools[i].capacity = engine->configs[0].engine_state.flows.pools[i].count;
        use.pools[i].evictions = sys_load(&counts->evictions[i]);
    }
    return use;
}
