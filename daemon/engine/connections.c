#include "daemon/engine/connections.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "daemon/engine/flows.h"
#include "daemon/engine/gpu.h"
#include "kernels/stages/conntrack/table.h"

struct header {
    struct mirror_label label;
    u32 bucket_count;
    u64 secret[2];
};

static size_t slot_count(u32 buckets) {
    return (size_t)buckets * CONNECTION_WAYS;
}

static size_t entry_bytes(u32 buckets) {
    return slot_count(buckets) * sizeof(struct connection_entry);
}

static size_t file_bytes(u32 buckets) {
    return MIRROR_HEADER_BYTES + round_up(entry_bytes(buckets), MIRROR_HEADER_BYTES);
}

static bool is_whole(struct region region) {
    const struct header *header = region.start;
    return header->bucket_count && header->bucket_count <= CT_NO_SLOT / CONNECTION_WAYS &&
           region.bytes >= file_bytes(header->bucket_count);
}

static const struct mirror_kind kind = {
    .name = "connections", .label = {"gpuwire state\n", 1}, .is_whole = is_whole};

static struct connection_table table_in(struct region saved) {
    const struct header *header = saved.start;
    return (struct connection_table){
        .secret = {header->secret[0], header->secret[1]},
        .entries = (struct connection_entry *)((u8 *)saved.start + MIRROR_HEADER_BYTES),
        .bucket_count = header->bucket_count};
}

// Into a table of another size.
static void move_entries(struct region from, struct region to) {
    struct connection_table old = table_in(from);
    struct connection_table table = table_in(to);
    struct ct_call call = {.table = &table, .now = clock_wall_ns() >> CT_TICK_SHIFT};
    for (size_t i = 0; i < slot_count(old.bucket_count); i++) {
        struct connection_entry entry = old.entries[i];
        if (!ct_is_live(entry.status, call.now))
            continue;
        struct ct_place place = ct_choose(call, entry.key);
        if (place.slot != CT_NO_SLOT &&
            (!ct_is_live(place.status, call.now) || ct_is_precious(ct_flags(entry.status))))
            table.entries[place.slot] = entry;
    }
}

// `earlier` is a saved table that cannot be used as it is, or has no start.
static bool create_file(struct engine *engine, u32 buckets, struct region earlier,
                        struct error *error) {
    const struct queue_map *queue_map = engine->queue_map;
    struct mirror_file *file = &engine->connections.file;
    struct header header = {.label = kind.label, .bucket_count = buckets};
    if (earlier.start)
        memcpy(header.secret, table_in(earlier).secret, sizeof header.secret);
    else if (!queue_map->repeatable &&
             getrandom(header.secret, sizeof header.secret, 0) != sizeof header.secret)
        return fail(error, "cannot get a secret for the connections: %s", strerror(errno));
    *file = (struct mirror_file){.kind = &kind};
    if (region_map_lazily(&file->region, file_bytes(buckets), error) &&
        mirror_file_back(file, queue_map->state_dir, engine->gpu.ops, error)) {
        memcpy(file->region.start, &header, sizeof header);
        if (earlier.start)
            move_entries(earlier, file->region);
        if (mirror_file_publish(file, error))
            return true;
    }
    mirror_file_close(file);
    return false;
}

// There are twice as many entries as connections, since a hash fills the buckets unevenly.
static bool open_file(struct engine *engine, struct error *error) {
    struct connections *self = &engine->connections;
    const char *directory = engine->queue_map->state_dir;
    u32 buckets = (2 * engine->state_shape.connections + CONNECTION_WAYS - 1) / CONNECTION_WAYS;
    struct mirror_file earlier = {0};
    if (directory && !self->has_started)
        mirror_file_open_kind(&earlier, &kind, directory);
    bool ok = true;
    if (earlier.region.start && table_in(earlier.region).bucket_count == buckets &&
        mirror_file_resume(&earlier, directory, engine->gpu.ops)) {
        self->file = earlier;
    } else {
        ok = create_file(engine, buckets, earlier.region, error);
        mirror_file_close(&earlier);
    }
    self->saved = self->file.region;
    return ok;
}

// Clearing a GPU's memory is slow beside a running kernel. But only the entries of an earlier run
// need it, since a new entry sets its windows.
static bool reserve_windows(struct engine *engine, struct backend *backend, struct error *error) {
    struct connections *self = &engine->connections;
    size_t bytes = slot_count(self->table.bucket_count) * sizeof *self->table.windows;
    if (backend != &engine->gpu || self->has_started)
        self->table.windows = backend->ops->reserve(backend, bytes, error);
    else if (gpu_memory_allocate(engine->device->number, bytes, &self->gpu_windows, error))
        self->table.windows = self->gpu_windows.start;
    return self->table.windows;
}

static bool copy_to_gpu(struct engine *engine, struct error *error) {
    struct connections *self = &engine->connections;
    struct backend *gpu = &engine->gpu;
    size_t bytes = entry_bytes(self->table.bucket_count);
    struct connection_entry *saved = table_in(self->saved).entries;
    self->table.mirror = engine->queue_map->mirrored ? saved : NULL;
    self->table.entries = gpu->ops->reserve(gpu, bytes, error);
    return self->table.entries && gpu->ops->write(gpu, self->table.entries, saved, bytes, error);
}

static bool make_table(struct engine *engine, struct error *error) {
    struct connections *self = &engine->connections;
    if (!self->saved.start && !open_file(engine, error))
        return false;
    bool on_gpu = engine->gpu.ops;
    struct backend *backend = on_gpu ? &engine->gpu : &engine->cpu;
    self->table = table_in(self->saved);
    self->table.clock_offset_ns = self->clock_offset_ns;
    if (on_gpu && !self->is_shared)
        self->is_shared = backend->ops->share(backend, self->saved, error);
    self->is_made = (!on_gpu || (self->is_shared && copy_to_gpu(engine, error))) &&
                    reserve_windows(engine, backend, error) &&
                    backend->ops->write(backend, flows_engine_state(engine).connections,
                                        &self->table, sizeof self->table, error);
    return self->is_made ||
           fail_within(error, "a table of %u connections needs %zu MiB; set a smaller engine.flows",
                       engine->state_shape.connections,
                       slot_count(self->table.bucket_count) *
                               (sizeof *self->table.entries + sizeof *self->table.windows) >>
                           20);
}

// While no rule had `state` the connections went on unseen, and would now seem out of their
// windows.
static bool forget(struct engine *engine, struct error *error) {
    const struct connections *self = &engine->connections;
    struct connection_entry *saved = table_in(self->saved).entries;
    size_t bytes = entry_bytes(self->table.bucket_count);
    memset(saved, 0, bytes);
    return !engine->gpu.ops ||
           engine->gpu.ops->write(&engine->gpu, self->table.entries, saved, bytes, error);
}

// The table keeps the time of day, as each kind of engine has a steady clock of its own. A GPU's
// can be read only before its workers start.
static bool set_clock(struct engine *engine, struct error *error) {
    u64 steady_ns = clock_steady_ns();
    if (!engine->queue_map->supervised)
        return true;
    if (engine->gpu.ops && !engine->gpu.ops->read_clock(&engine->gpu, &steady_ns, error))
        return false;
    engine->connections.clock_offset_ns = clock_wall_ns() - steady_ns;
    return true;
}

bool connections_load(struct engine *engine, const struct program *program, struct error *error) {
    struct connections *self = &engine->connections;
    bool ok = self->has_started || set_clock(engine, error);
    if (engine->predecessor && !self->has_started)
        self->saved = engine->predecessor->connections.saved;
    bool is_stale = self->saved.start && !engine->program->connection_counters;
    if (ok && program->connection_counters)
        ok = (self->is_made || make_table(engine, error)) && (!is_stale || forget(engine, error));
    else if (!self->has_started && !self->saved.start && engine->queue_map->state_dir)
        mirror_file_remove(&kind, engine->queue_map->state_dir);
    self->has_started = true;
    return ok;
}

void connections_free(struct connections *self) {
    if (self->gpu_windows.start)
        gpu_memory_free(&self->gpu_windows);
    mirror_file_close(&self->file);
}
