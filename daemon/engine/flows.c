#include "daemon/engine/flows.h"

#include <sys/mman.h>
#include <unistd.h>

#include "daemon/engine/gpu.h"
#include "kernels/flows/mirror.h"

static bool fail_in_table(const struct engine *engine, struct error *error) {
    return fail_within(error, "a table of %u flows needs %zu MiB; set a smaller engine.flows",
                       engine->common_shape.flows, common_bytes(&engine->common_shape) >> 20);
}

static struct flow_table table_in(const struct engine *engine, struct region memory) {
    return common_lay_out(&engine->common_shape, memory.start).flows;
}

bool flows_map(struct engine *engine, struct error *error) {
    const struct device *device = engine->device;
    struct region *memory = &engine->common_memory;
    size_t bytes = common_bytes(&engine->common_shape);
    if (!(device->kind == DEVICE_GPU ? gpu_memory_allocate(device, bytes, memory, error)
                                     : region_map_lazily(memory, bytes, error)))
        return fail_in_table(engine, error);
    if (device->kind != DEVICE_GPU && engine->wiring->repeatable) // a short capture touches little
        madvise(memory->start, memory->bytes, MADV_NOHUGEPAGE);
    size_t places = (size_t)table_in(engine, *memory).bucket_count * BUCKET_FLOWS;
    return !engine_has_sentinel(engine) ||
           region_map_lazily(&engine->marks, places * sizeof(struct granule), error);
}

// Pinning makes all of the mirror resident, so it waits for the first filter.
bool flows_take_into_use(struct engine *engine, struct error *error) {
    if (!engine->uses_flows && engine->marks.start &&
        !engine->gpu.backend->share(&engine->gpu, engine->marks, error))
        return fail_within(error, "the flows' mirror needs %zu MiB; set a smaller engine.flows",
                           engine->marks.bytes >> 20);
    engine->uses_flows = true;
    return true;
}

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
    if (census->next_bucket == table->bucket_count)
        *census = (struct census){.live = census->so_far, .due_ns = monotonic_ns() + NS_PER_S};
}

struct flow_use engine_flow_use(const struct engine *engine) {
    u64 live = engine->sentinel ? outside_load(&engine->sentinel->flows) : engine->census.live;
    return (struct flow_use){live, engine->common_shape.flows};
}

// Returns the number of places if there is no further mark.
static u32 next_marked_place(const struct engine *engine, u32 place, u32 places) {
    const struct granule *marks = engine->marks.start;
    if (!engine->uses_flows)
        return places;
    while (place < places && (u8)outside_load_u64(&marks[place].high) == MARK_NONE)
        place++;
    return place;
}

// Clearing the pages that scattered flows fall in takes far longer than restoring them. The marks
// may yet change, so nothing but zeros is written.
static void *touch_marked_places(void *argument) {
    const struct engine *engine = argument;
    struct flow_table table = table_in(engine, engine->successors_memory);
    u32 places = table.bucket_count * BUCKET_FLOWS;
    for (u32 i = 0; (i = next_marked_place(engine, i, places)) < places; i++) {
        outside_store(&table.flows[i].flow.place, 0);
        outside_store(&table.buckets[i / BUCKET_FLOWS].locks, 0);
    }
    return NULL;
}

bool engine_prepare_succession(struct engine *engine, struct error *error) {
    if (!region_map_lazily(&engine->successors_memory, common_bytes(&engine->common_shape), error))
        return fail_in_table(engine, error);
    // On huge pages, a few thousand scattered flows would have the whole table cleared.
    madvise(engine->successors_memory.start, engine->successors_memory.bytes, MADV_NOHUGEPAGE);
    return thread_start(&engine->preparer, "gw-preparer", touch_marked_places, engine, error);
}

void flows_inherit(struct engine *engine, struct engine *old) {
    thread_join(&old->preparer);
    engine->common_shape = old->common_shape;
    engine->uses_flows = old->uses_flows;
    engine->common_memory = old->successors_memory;
    old->successors_memory = (struct region){0};

    struct flow_table table = table_in(engine, engine->common_memory);
    const struct granule *marks = old->marks.start;
    u32 places = table.bucket_count * BUCKET_FLOWS;
    u32 until_s = lane_steady_ns() / NS_PER_S + engine->program->flow_timeout_s;
    for (u32 i = 0; (i = next_marked_place(old, i, places)) < places; i++)
        mirror_restore(&table, i, marks[i], until_s, engine->program->generation);
    madvise(engine->common_memory.start, engine->common_memory.bytes, MADV_HUGEPAGE);
}

void flows_unmap(struct engine *engine) {
    thread_join(&engine->preparer);
    if (engine->device->kind == DEVICE_GPU && engine->common_memory.start)
        gpu_memory_free(&engine->common_memory);
    region_unmap(&engine->common_memory);
    region_unmap(&engine->successors_memory);
    region_unmap(&engine->marks);
}
