#include "daemon/engine/flows.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "daemon/engine/gpu.h"
#include "daemon/engine/restore.h"
#include "daemon/engine/restore_partials.h"
#include "kernels/flow/partials.h"

static bool fail_in_table(const struct engine *engine, struct error *error) {
    return fail_within(error, "a table of %u flows needs %zu MiB; set a smaller engine.flows",
                       engine->state_shape.flows, state_bytes(&engine->state_shape) >> 20);
}

static struct mirror_header mirror_shape(const struct engine *engine) {
    enum { LOG_BYTES_EACH = 64, LEAST_LOG_BYTES = 1 << 20, MOST_LOG_BYTES = 32 << 20 };
    const struct state_shape *shape = &engine->state_shape;
    u32 flows = min_u32(shape->flows, MOST_LOG_BYTES / LOG_BYTES_EACH);
    struct mirror_header header = {
        .bucket_count = state_bucket_count(shape),
        .log_vectors =
            power_of_two_from(max_u32(flows * LOG_BYTES_EACH, LEAST_LOG_BYTES)) / VEC16_BYTES,
        .partial_count =
            state_lay_out(shape, NULL).flows.datagrams.hellos.bucket_count * PARTIAL_WAYS,
        .secret = {shape->secret[0], shape->secret[1]}};
    memcpy(header.port_ids, engine->queue_map->port_ids, sizeof header.port_ids);
    return header;
}

static struct engine_state state_in(const struct engine *engine, struct region memory) {
    struct engine_state state = state_lay_out(&engine->state_shape, memory.start);
    struct mirror_header shape = mirror_shape(engine);
    u32 *log_end = state.flows.mirror.log_end;
    if (engine->mirror.region.start) {
        struct datagram_tables *tables = &state.flows.datagrams;
        state.flows.mirror = mirror_file_parts(&engine->mirror, &shape);
        tables->fragments.saved = mirror_file_partials(&engine->mirror, &shape);
        tables->hellos.saved = tables->fragments.saved + shape.partial_count;
    }
    state.flows.mirror.log_end = log_end;
    return state;
}

struct engine_state flows_engine_state(const struct engine *engine) {
    return state_in(engine, engine->state_memory);
}

bool flows_map(struct engine *engine, struct error *error) {
    const struct device *device = engine->device;
    struct region *memory = &engine->state_memory;
    size_t bytes = state_bytes(&engine->state_shape);
    if (!(device->kind == DEVICE_GPU ? gpu_memory_allocate(device->number, bytes, memory, error)
                                     : region_map_lazily(memory, bytes, error)))
        return fail_in_table(engine, error);
    // A replay of a short capture touches little of the table.
    if (device->kind != DEVICE_GPU && engine->queue_map->repeatable)
        madvise(memory->start, memory->bytes, MADV_NOHUGEPAGE);
    engine->saved = engine->queue_map->saved;
    if (engine->saved)
        memcpy(engine->state_shape.secret, mirror_file_header(engine->saved->file)->secret,
               sizeof engine->state_shape.secret);
    return true;
}

// The mirror's file takes all of its space at once, so it is not made until a filter needs it.
static bool make_mirror(struct engine *engine, struct error *error) {
    struct mirror_file *mirror = &engine->mirror;
    bool on_gpu = engine->device->kind == DEVICE_GPU;
    if (!engine->mirror_is_made &&
        !mirror_file_back(mirror, engine->queue_map->state_dir, on_gpu, error))
        return false;
    engine->mirror_is_made = true;
    if (!on_gpu || engine->mirror_is_pinned)
        return true;
    engine->mirror_is_pinned = gpu_pin(engine->device->number, mirror->region, error);
    return engine->mirror_is_pinned ||
           fail_within(error, "the flows' mirror needs %zu MiB; set a smaller engine.flows",
                       mirror->region.bytes >> 20);
}

bool flows_prepare_mirror(struct engine *engine, struct error *error) {
    struct mirror_header shape = mirror_shape(engine);
    if (!engine->queue_map->mirrored || !engine->state_shape.flows)
        return true;
    return mirror_file_map(&engine->mirror, &shape, error) &&
           (!engine->program->needs_flows || make_mirror(engine, error));
}

// A GPU's flow table is restored into this image in host memory, and then uploaded.
struct image {
    struct engine *engine;
    struct region memory;
    struct error *error;
};

static bool upload(const void *context, const void *start, size_t bytes) {
    const struct image *image = context;
    struct backend *gpu = &image->engine->gpu;
    size_t offset = (const u8 *)start - (const u8 *)image->memory.start;
    return gpu->ops->write(gpu, (u8 *)image->engine->state_memory.start + offset, start, bytes,
                           image->error);
}

// Most of the image is untouched. Copying it would take seconds, and even reading its buckets would
// fault in thousands of pages while packets wait.
static bool upload_flows(const struct image *image, const struct flow_table *table,
                         const bool *changed_buckets) {
    enum { BUCKETS_AT_ONCE = 64 };
    for (u32 first = 0; first < table->bucket_count; first += BUCKETS_AT_ONCE) {
        u32 count = min_u32(table->bucket_count - first, BUCKETS_AT_ONCE);
        size_t slot = (size_t)first * BUCKET_FLOWS;
        size_t slots = (size_t)count * BUCKET_FLOWS;
        bool used = memchr(changed_buckets + first, true, count);
        if (used && !(upload(image, &table->buckets[first], count * sizeof *table->buckets) &&
                      upload(image, &table->flows[slot], slots * sizeof *table->flows) &&
                      upload(image, &table->extensions[slot], slots * sizeof *table->extensions)))
            return false;
    }
    return upload(image, table->mirror.log_end, sizeof *table->mirror.log_end);
}

static bool upload_pools(const struct image *image, const struct buffer_pool *pools) {
    for (u32 number = 0; number < POOL_COUNT; number++) {
        const struct buffer_pool *pool = &pools[number];
        size_t stride = pool_stride(number);
        if (!upload(image, pool->slots, pool->count * sizeof *pool->slots) ||
            !upload(image, pool->counts, sizeof *pool->counts))
            return false;
        for (u32 i = 0; i < pool->count; i++)
            if (buffer_state_of(pool->slots[i].word) != BUFFER_FREE &&
                !upload(image, pool->buffers + i * stride, stride))
                return false;
    }
    return true;
}

// With huge pages, a few thousand scattered flows would make the kernel clear the whole table.
static bool *restore_into(const struct engine *engine, struct region memory, u32 timeout_s,
                          u64 now_ns) {
    struct flow_table table = state_in(engine, memory).flows;
    madvise(memory.start, memory.bytes, MADV_NOHUGEPAGE);
    return restore_flows(&table, engine->saved, engine->queue_map->port_ids, timeout_s,
                         now_ns / NS_PER_S);
}

static bool restore(struct engine *engine, u32 timeout_s, struct error *error) {
    if (!engine->gpu.ops) {
        free(restore_into(engine, engine->state_memory, timeout_s, clock_steady_ns()));
        madvise(engine->state_memory.start, engine->state_memory.bytes, MADV_HUGEPAGE);
        return true;
    }
    struct image image = {.engine = engine, .error = error};
    u64 now_ns;
    if (!engine->gpu.ops->read_clock(&engine->gpu, &now_ns, error) ||
        !region_map_lazily(&image.memory, state_bytes(&engine->state_shape), error))
        return false;
    bool *changed_buckets = restore_into(engine, image.memory, timeout_s, now_ns);
    struct flow_table table = state_in(engine, image.memory).flows;
    bool sound = upload_flows(&image, &table, changed_buckets) &&
                 upload_pools(&image, table.pools) &&
                 restored_partials_copy(&table.datagrams, upload, &image);
    free(changed_buckets);
    region_unmap(&image.memory);
    return sound;
}

bool flows_take_into_use(struct engine *engine, const struct program *program,
                         struct error *error) {
    struct mirror_file *mirror = &engine->mirror;
    if (engine->uses_flows || !mirror->region.start) {
        engine->uses_flows = true;
        return true;
    }
    if (!make_mirror(engine, error))
        return false;
    struct mirror_header shape = mirror_shape(engine);
    mirror_file_write_header(mirror, &shape);
    engine->uses_flows = (!engine->saved || restore(engine, program->flow_timeout_s, error)) &&
                         mirror_file_publish(mirror, error);
    if (engine->predecessor)
        engine->predecessor->mirror.stays = engine->uses_flows;
    engine->saved = NULL;
    return engine->uses_flows;
}

// Faulting in the table's pages takes far longer than restoring the flows, so it is done early. The
// entries may still change, so only zeros are written. If the mirror cannot be created, the
// successor tries again and reports the error.
static void *prepare_successor(void *argument) {
    struct engine *engine = argument;
    struct error error;
    struct flow_table table = state_in(engine, engine->successors_memory).flows;
    if (!engine->uses_flows)
        return NULL;
    restore_touch(&table, &engine->mirror);
    engine->successors_mirror_is_made =
        mirror_file_back(&engine->successors_mirror, engine->queue_map->state_dir, false, &error);
    return NULL;
}

bool engine_prepare_succession(struct engine *engine, struct error *error) {
    struct mirror_header shape = mirror_shape(engine);
    if (!region_map_lazily(&engine->successors_memory, state_bytes(&engine->state_shape), error) ||
        !mirror_file_map(&engine->successors_mirror, &shape, error))
        return fail_in_table(engine, error);
    madvise(engine->successors_memory.start, engine->successors_memory.bytes,
            engine->uses_flows ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
    return thread_start(&engine->preparer, "gw-preparer", prepare_successor, engine, error);
}

void flows_inherit(struct engine *engine, struct engine *old) {
    thread_join(&old->preparer);
    engine->state_shape = old->state_shape;
    engine->state_memory = old->successors_memory;
    engine->mirror = old->successors_mirror;
    engine->mirror_is_made = old->successors_mirror_is_made;
    if (old->uses_flows) {
        engine->inherited = restore_survey(&old->mirror);
        engine->saved = &engine->inherited;
    }
    engine->predecessor = old;
    old->successors_memory = (struct region){0};
    old->successors_mirror = (struct mirror_file){0};
}

void flows_unmap(struct engine *engine) {
    thread_join(&engine->preparer);
    if (engine->device->kind == DEVICE_GPU && engine->state_memory.start)
        gpu_memory_free(&engine->state_memory);
    region_unmap(&engine->state_memory);
    region_unmap(&engine->successors_memory);
    mirror_file_close(&engine->successors_mirror);
    vector_free(&engine->inherited.slots);
    struct left_mirror mirror = {engine->mirror, engine->mirror_is_pinned};
    left_mirror_close(&mirror);
}

struct left_mirror engine_leave_files(struct engine *engine) {
    engine->mirror.stays = engine->connections.file.stays = true;
    struct left_mirror mirror = {engine->mirror, engine->mirror_is_pinned};
    engine->mirror = (struct mirror_file){0};
    engine->mirror_is_pinned = false;
    return mirror;
}

void left_mirror_close(struct left_mirror *mirror) {
    if (mirror->is_pinned)
        gpu_unpin(mirror->file.region);
    mirror_file_close(&mirror->file);
}
