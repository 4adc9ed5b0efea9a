// Counts what is in the flow table and its pools. A GPU's sentinel counts its own.
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/engine/backend.h"

// A huge page that is first read is the shared page of zeros, which a write may split into small
// ones.
static void touch_before_reading(const struct flow_bucket *first, u32 count) {
    size_t skew = (size_t)first % (size_t)getpagesize();
    madvise((u8 *)first - skew, skew + count * sizeof *first, MADV_POPULATE_WRITE);
}

void engine_count_flows(struct engine *engine) {
    struct census *census = &engine->census;
    const struct flow_table *table = &engine->plans[0].common.flows;
    if (engine->device->kind != DEVICE_CPU || !engine->uses_flows ||
        monotonic_ns() < census->due_ns)
        return;
    u32 count = min_u32(table->bucket_count - census->next_bucket, CENSUS_STEP_BUCKETS);
    const struct flow_bucket *buckets = &table->buckets[census->next_bucket];
    u32 now_s = lane_steady_ns() / NS_PER_S;
    if (!census->due_ns)
        touch_before_reading(buckets, count);
    for (u32 i = 0; i < count; i++)
        census->so_far += bucket_live_flows(&buckets[i], now_s);
    census->next_bucket += count;
    if (census->next_bucket < table->bucket_count)
        return;
    *census = (struct census){.last.flows = census->so_far, .due_ns = monotonic_ns() + NS_PER_S};
    for (u32 i = 0; i < POOL_COUNT; i++) {
        census->last.buffers[i] = pool_buffers_in_use(&table->pools[i], 0, 1, now_s);
        census->last.evictions[i] = common_load(&table->pools[i].counts->evictions);
    }
}

struct flow_use engine_flow_use(const struct engine *engine) {
    const struct flow_census *census =
        engine->sentinel ? &engine->sentinel->census : &engine->census.last;
    struct flow_use use = {.live = outside_load(&census->flows),
                           .capacity = engine->common_shape.flows};
    for (u32 i = 0; i < POOL_COUNT; i++) {
        use.pools[i].used = outside_load(&census->buffers[i]);
        use.pools[i].capacity = engine->plans[0].common.flows.pools[i].count;
        use.pools[i].evictions = outside_load(&census->evictions[i]);
    }
    return use;
}
