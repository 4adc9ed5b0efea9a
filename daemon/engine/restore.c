#include "daemon/engine/restore.h"

#include <stdlib.h>

#include "daemon/engine/restore_partials.h"
#include "kernels/flow/eviction.h"
#include "kernels/flow/tcp.h"
#include "kernels/proto/protocols.h"
#include "lib/threads.h"

// A restored flow whose buffered bytes are in the log, which is read after all the entries.
struct buffered_flow {
    u32 saved_slot, slot;
    bool found_first, failed;
};

struct restore {
    struct mirror saved;
    u32 saved_slots;
    int ports[256]; // the current index of each saved port, or -1
    u32 newest;     // the time of the latest entry
    const struct flow_table *table;
    bool *changed_buckets;
    u32 flow_timeout_s, now_s;
    struct vector buffered_flows; // of struct buffered_flow, sorted by `saved_slot`
};

// An entry's time has 24 bits, and wraps.
static int ticks_between(u32 earlier, u32 later) {
    return (int)((later - earlier) << 8) >> 8;
}

static u32 saved_field(const struct saved_flow *entry, u32 shift, u32 bits) {
    return (entry->state >> shift) % (1U << bits);
}

// Most entries belong to connections that have ended, and skipping those saves most of the time.
static bool saved_is_of_use(const struct saved_flow *entry) {
    bool unsettled = entry->state & (SAVED_HAS_RECORDS | SAVED_IN_BODY | SAVED_LENGTH_FORK) ||
                     saved_field(entry, SAVED_ACTION, 2) || saved_field(entry, SAVED_GUARD, 2) ||
                     saved_field(entry, SAVED_MODE, 2) == STREAM_BODY;
    return entry->id && (unsettled || !(entry->state & SAVED_CLOSED));
}

// A part of the saved entries, and what it has.
struct survey {
    const struct saved_flow *entries;
    u32 next, end;
    const struct saved_flow *newest;
    struct vector slots;
};

static const struct saved_flow *newer_of(const struct saved_flow *a, const struct saved_flow *b) {
    if (!a || !b)
        return a ? a : b;
    return ticks_between(a->time_and_port >> 8, b->time_and_port >> 8) > 0 ? b : a;
}

static void *survey_run(void *argument) {
    struct survey *part = argument;
    struct survey own = *part; // the parts share cache lines
    for (u32 slot = own.next; slot < own.end; slot++) {
        if (!own.entries[slot].id)
            continue;
        own.newest = newer_of(own.newest, &own.entries[slot]);
        if (saved_is_of_use(&own.entries[slot]))
            vector_append(&own.slots, &slot, sizeof slot);
    }
    own.next = own.end;
    *part = own;
    return NULL;
}

// Packets wait meanwhile, and a GPU's entries take hundreds of megabytes. So threads share them.
struct saved_flows restore_survey(const struct mirror_file *file) {
    enum { MOST_PARTS = 8 };
    struct saved_flows saved = {.file = file};
    if (!file->region.start)
        return saved;
    const struct mirror_header *header = mirror_file_header(file);
    u32 slots = header->bucket_count * BUCKET_FLOWS;
    struct survey parts[MOST_PARTS];
    u64 count = min_u32(usable_cpu_count(), MOST_PARTS);
    for (u64 i = 0; i < count; i++)
        parts[i] = (struct survey){.entries = mirror_file_parts(file, header).entries,
                                   .next = i * slots / count,
                                   .end = (i + 1) * slots / count};
    threads_run_each("gw-restorer", survey_run, parts, sizeof *parts, count, &(struct error){0});
    const struct saved_flow *newest = NULL;
    for (struct survey *part = parts; part < parts + count; part++) {
        survey_run(part); // if its thread could not start
        newest = newer_of(newest, part->newest);
        vector_append(&saved.slots, part->slots.data, part->slots.length);
        vector_free(&part->slots);
    }
    saved.newest = newest ? newest->time_and_port >> 8 : 0;
    return saved;
}

static struct restore restore_begin(const struct saved_flows *saved, const u32 *port_ids) {
    const struct mirror_header *header = mirror_file_header(saved->file);
    struct restore self = {.saved = mirror_file_parts(saved->file, header),
                           .newest = saved->newest,
                           .saved_slots = header->bucket_count * BUCKET_FLOWS};
    memset(self.ports, -1, sizeof self.ports);
    for (u32 old = 0; old < MAX_PORTS; old++)
        for (int port = 0; port < MAX_PORTS; port++)
            if (port_ids[port] && port_ids[port] == header->port_ids[old])
                self.ports[old] = port;
    return self;
}

// Flows do not age while no daemon runs, so the two engines' clocks need not agree. An entry's time
// is up to a tick older than its flow's last packet.
static u32 age_of(const struct restore *self, u32 time) {
    int ticks = ticks_between(time, self->newest);
    return ticks > 1 ? (u32)(ticks - 1) * SAVED_TICK_S : 0;
}

static bool saved_is_restored(const struct restore *self, const struct saved_flow *entry) {
    u32 most_age_s = entry->state & SAVED_ESTABLISHED ? MAX_FLOW_TIMEOUT_S : HALF_OPEN_TIMEOUT_S;
    return self->ports[(u8)entry->time_and_port] >= 0 &&
           age_of(self, entry->time_and_port >> 8) <= most_age_s;
}

u32 restore_ports(const struct saved_flows *saved, const u32 *port_ids) {
    if (!saved->file->region.start)
        return 0;
    struct restore self = restore_begin(saved, port_ids);
    u32 ports = restore_partial_ports(saved->file, self.ports);
    const u32 *slots = saved->slots.data;
    for (size_t i = 0; i < VECTOR_COUNT(&saved->slots, u32); i++)
        if (saved_is_restored(&self, &self.saved.entries[slots[i]]))
            ports |= 1U << self.ports[(u8)self.saved.entries[slots[i]].time_and_port];
    return ports;
}

// A bucket's flows share a page, which they fill from its start.
void restore_touch(const struct flow_table *table, const struct mirror_file *saved) {
    const struct mirror_header *header = mirror_file_header(saved);
    const struct saved_flow *entries = mirror_file_parts(saved, header).entries;
    for (u32 i = 0; i < header->bucket_count * BUCKET_FLOWS; i++) {
        struct saved_flow entry = {.id = sys_load_u64(&entries[i].id),
                                   .state = sys_load(&entries[i].state)};
        if (!saved_is_of_use(&entry))
            continue;
        size_t bucket = flow_bucket_index(table, entry.id);
        sys_store(&table->flows[bucket * BUCKET_FLOWS].flow.slot, 0);
        sys_store(&table->buckets[bucket].locks, 0);
    }
}

// A saved bucket covers a range of IDs, which may now be spread over several buckets.
static void restore_tombstones(const struct restore *self) {
    const struct flow_table *table = self->table;
    u64 saved_count = self->saved_slots / BUCKET_FLOWS;
    for (u64 i = 0; i < saved_count; i++) {
        const struct saved_tombstones *entry = &self->saved.tombstones[i];
        u32 any = 0;
        for (u32 word = 0; word < TOMBSTONE_WORDS; word++)
            any |= entry->bits[word];
        if (!any || age_of(self, entry->time) > 2 * TOMBSTONE_PERIOD_S)
            continue;
        for (u64 bucket = i * table->bucket_count / saved_count;
             bucket * saved_count < (i + 1) * table->bucket_count; bucket++) {
            struct tombstones *tombstones = &table->buckets[bucket].tombstones;
            self->changed_buckets[bucket] = true;
            tombstones_age(tombstones, self->now_s);
            for (u32 word = 0; word < TOMBSTONE_WORDS; word++)
                tombstones->current[word] |= entry->bits[word];
            mirror_tombstones(table, bucket, self->now_s - age_of(self, entry->time));
        }
    }
}

static struct pool_user pool_user_for(const struct restore *self, u64 id) {
    return (struct pool_user){.pools = self->table->pools, .seed = id >> 8, .now_s = self->now_s};
}

// Makes the flow's next bytes undecided, as if its buffer had been evicted.
static void lose_bytes(const struct restore *self, struct flow *flow) {
    struct pool_user user = pool_user_for(self, flow->id);
    struct stream *stream = &flow->stream;
    u32 base = flow->reasm.base;
    flow_release_buffers(self->table, &user, flow);
    if (stream->mode == STREAM_SEARCHING && !stream->start_buffered) {
        flow_extension(self->table, flow)->unbuffered =
            (struct seq_range){.begin = base, .end = base + STREAM_WINDOW_BYTES};
        stream->has_unbuffered = true;
        flow->logs = false;
        return;
    }
    stream->mode = stream->mode == STREAM_OPAQUE ? STREAM_MESSAGES : stream->mode;
    stream->pending = stream->mode == STREAM_MESSAGES;
    flow->reasm = (struct reasm_buffer){.base = stream->next, .extent = 1};
    flow->series += SERIES_STEP; // the log lacks this series, so the next restore fails too
    flow->logs = true;
}

static void restore_position(struct stream *stream, struct fork *fork,
                             const struct saved_flow *entry) {
    if (entry->state & (SAVED_LENGTH_FORK | SAVED_BODY_FORK)) {
        *fork = (struct fork){.next = entry->detail};
        fork->body.state = entry->state & SAVED_LENGTH_FORK ? BODY_ENDED : BODY_START;
        fork->steps_left = saved_field(entry, SAVED_GUARD, 2) ? 0 : entry->second_detail;
        stream->fork_count = 1;
    } else if (stream->mode == STREAM_BODY && stream->body.state != BODY_PART_END) {
        stream->body.size = entry->detail;
    } else {
        stream->steps_left = entry->detail;
    }
}

// The inverse of saved_flow_of.
static void restore_state(const struct restore *self, struct flow *flow,
                          const struct saved_flow *entry) {
    struct flow_extension *extension = flow_extension(self->table, flow);
    struct stream *stream = &flow->stream;
    stream->mode = saved_field(entry, SAVED_MODE, 2);
    stream->kind = saved_field(entry, SAVED_KIND, 2) % MESSAGE_KIND_COUNT;
    stream->body.state = saved_field(entry, SAVED_BODY_STATE, 3);
    stream->origin = stream->next = stream->last_start = flow->reasm.base = entry->position;
    stream->tunnel = entry->state & SAVED_TUNNEL;
    stream->exempt = entry->state & SAVED_EXEMPT;
    stream->in_body = entry->state & SAVED_IN_BODY;
    stream->start_buffered = entry->state & SAVED_START_BUFFERED;
    stream->unsure = true;
    if ((entry->state & SAVED_HTTP2) == SAVED_HTTP2) {
        stream->http2 = true;
        stream->kind = MESSAGE_HTTP;
        stream->tunnel = false;
        extension->http2 = (struct http2_state){.cause = CAUSE_NOT_RESTORED};
    }
    flow->opened = entry->state & SAVED_OPENED;
    flow->established = entry->state & SAVED_ESTABLISHED;
    flow->closed = entry->state & SAVED_CLOSED;
    if (saved_field(entry, SAVED_ACTION, 2)) {
        flow->block = (struct block){.cause = entry->detail,
                                     .missing_seq = entry->second_detail,
                                     .action = saved_field(entry, SAVED_ACTION, 2),
                                     .partly_sent = entry->state & SAVED_PARTLY_SENT};
        return;
    }
    if (saved_field(entry, SAVED_GUARD, 2))
        flow_set_guard(flow, saved_field(entry, SAVED_GUARD, 2), entry->second_detail,
                       self->now_s + 2 * GUARD_SECONDS);
    if (stream->kind) // the bytes just before `next` have been parsed, and are no earlier message
        stream->origin -= MOST_SKIP_BYTES;
    if (stream_is_followed(stream)) {
        restore_position(stream, extension->forks, entry);
    } else if (stream->mode == STREAM_SEARCHING) {
        stream->last_start = entry->detail;
        stream->has_unbuffered = entry->state & SAVED_HAS_UNBUFFERED;
        if (stream->has_unbuffered)
            extension->unbuffered = (struct seq_range){
                .begin = entry->second_detail - MOST_SKIP_BYTES, .end = entry->second_detail};
    }
}

static void save_flow(const struct restore *self, struct flow *flow,
                      const struct saved_flow *entry) {
    u32 seen_s = self->now_s - age_of(self, entry->time_and_port >> 8);
    flow->seen_s = seen_s;
    *flow_expiry(self->table, flow) = flow_expiry_of(flow, self->flow_timeout_s, seen_s);
    mirror_save_flow(self->table, flow, seen_s);
}

static void restore_flow(struct restore *self, u32 saved_slot) {
    const struct saved_flow *entry = &self->saved.entries[saved_slot];
    struct pool_user user = pool_user_for(self, entry->id);
    struct flow_copy copy = {.locked = true};
    struct flow *flow = &copy.flow;
    flow_add(self->table, &user, entry->id, self->ports[(u8)entry->time_and_port], FIRST_IS_SYN,
             flow);
    self->changed_buckets[flow->slot / BUCKET_FLOWS] = true;
    flow_clear(flow);
    restore_state(self, flow, entry);
    struct buffered_flow buffered = {.saved_slot = saved_slot, .slot = flow->slot};
    bool torn = entry->state >> SAVED_CHECK != saved_check(entry);
    if (!flow->block.action && (entry->state & SAVED_INCOMPLETE || torn))
        lose_bytes(self, flow);
    else if (!flow->block.action && entry->state & SAVED_HAS_RECORDS)
        vector_append(&self->buffered_flows, &buffered, sizeof buffered);
    save_flow(self, flow, entry);
    if (entry->state & SAVED_HAS_RECORDS) // so that evicting the flow leaves a tombstone
        flow->reasm.extent = 1;
    flow_put_back(self->table, &copy);
}

// Returns NULL if a flow that was restored later has evicted this one.
static struct flow *flow_of(const struct restore *self, const struct buffered_flow *buffered) {
    struct flow *flow = &self->table->flows[buffered->slot].flow;
    return flow->id == self->saved.entries[buffered->saved_slot].id ? flow : NULL;
}

// Buffers logged bytes as the data plane would, but never evicts another flow's buffer.
static bool buffer_again(const struct restore *self, struct flow *flow, struct segment segment) {
    struct pool_user user = pool_user_for(self, flow->id);
    struct backlog *backlog = &flow_extension(self->table, flow)->backlog;
    u32 first = flow->stream.next;
    segment = segment_from(segment, first);
    struct segment near = segment_before(segment, first + STREAM_WINDOW_BYTES);
    struct segment far = segment_from(segment, first + STREAM_WINDOW_BYTES);
    bool sound = (!flow->reasm.extent || buffer_lock(&user, &flow->reasm.ref)) &&
                 (!flow->has_backlog || buffer_lock(&user, &backlog->directory));
    if (sound && near.text.length)
        sound = reasm_add(&user, &flow->reasm, first, near, false) <= REASM_ADDED;
    if (sound && far.text.length)
        sound = stream_is_followed(&flow->stream) && segment_end(far) - first <= BACKLOG_BYTES &&
                backlog_keep(&user, flow, backlog, far) <= REASM_ADDED;
    buffer_unlock(&user, &flow->reasm.ref, BUFFER_NEEDED);
    if (flow->has_backlog)
        buffer_unlock(&user, &backlog->directory, BUFFER_NEEDED);
    if (segment.text.length)
        mirror_log(&self->table->mirror, flow, segment, false);
    return sound;
}

static int compare_slots(const void *slot, const void *buffered) {
    u32 other = ((const struct buffered_flow *)buffered)->saved_slot;
    return (*(const u32 *)slot > other) - (*(const u32 *)slot < other);
}

// Any 16-byte unit may start a record, since the ring has partly overwritten some records. Returns
// the number of units to advance by.
static u32 restore_record(const struct restore *self, u32 at, struct vec16 *bytes) {
    u32 mask = self->saved.log_vectors - 1;
    struct log_record record;
    memcpy(&record, &self->saved.log[at], sizeof record);
    if (!record.length || record.slot >= self->saved_slots)
        return 1;
    struct buffered_flow *buffered = bsearch(
        &record.slot, self->buffered_flows.data,
        VECTOR_COUNT(&self->buffered_flows, struct buffered_flow), sizeof *buffered, compare_slots);
    const struct saved_flow *entry = &self->saved.entries[record.slot];
    if (!buffered || (record.series & ~RECORD_IS_FIRST) != (u16)entry->series)
        return 1;
    u64 check = entry->id;
    for (u32 i = 0; i < vec16_count(record.length); i++)
        check = log_check_step(check, bytes[i] = self->saved.log[(at + 1 + i) & mask]);
    if (log_check_end(check, &record) != record.check)
        return 1;
    struct flow *flow = flow_of(self, buffered);
    struct segment segment = {.text = text_of((const u8 *)bytes, record.length), .seq = record.seq};
    buffered->found_first |= record.series & RECORD_IS_FIRST;
    buffered->failed = buffered->failed || !flow || !buffer_again(self, flow, segment);
    return 1 + vec16_count(record.length);
}

static void finish_flow(const struct restore *self, const struct buffered_flow *buffered) {
    struct flow *flow = flow_of(self, buffered);
    if (!flow)
        return;
    struct pool_user user = pool_user_for(self, flow->id);
    if (buffered->failed || !buffered->found_first) {
        lose_bytes(self, flow);
    } else if (flow->stream.mode == STREAM_MESSAGES && buffer_lock(&user, &flow->reasm.ref)) {
        flow->stream.pending = reasm_run(&user, &flow->reasm, flow->stream.next).length;
        if (!flow->stream.kind || flow->stream.tunnel) // the bytes may be a prelude's
            flow->stream.wanted = WANTS_ANY_BYTE;
        buffer_unlock(&user, &flow->reasm.ref, BUFFER_NEEDED);
    }
    save_flow(self, flow, &self->saved.entries[buffered->saved_slot]);
}

static void restore_log(const struct restore *self) {
    const struct buffered_flow *buffered_flows = self->buffered_flows.data;
    size_t count = VECTOR_COUNT(&self->buffered_flows, struct buffered_flow);
    for (size_t i = 0; i < count; i++)
        if (flow_of(self, &buffered_flows[i]))
            flow_of(self, &buffered_flows[i])->reasm.extent = 0;
    struct vec16 *bytes = allocate(vec16_count(0xffff), sizeof *bytes);
    for (u32 at = 0; count && at < self->saved.log_vectors;)
        at += restore_record(self, at, bytes);
    free(bytes);
    for (size_t i = 0; i < count; i++)
        finish_flow(self, &buffered_flows[i]);
}

bool *restore_flows(const struct flow_table *table, const struct saved_flows *saved,
                    const u32 *port_ids, u32 flow_timeout_s, u32 now_s) {
    struct restore self = restore_begin(saved, port_ids);
    self.table = table;
    self.changed_buckets = allocate(table->bucket_count, sizeof *self.changed_buckets);
    self.flow_timeout_s = flow_timeout_s;
    self.now_s = now_s;
    restore_tombstones(&self);
    const u32 *slots = saved->slots.data;
    for (size_t i = 0; i < VECTOR_COUNT(&saved->slots, u32); i++)
        if (saved_is_restored(&self, &self.saved.entries[slots[i]]))
            restore_flow(&self, slots[i]);
    restore_log(&self);
    restore_partials(&table->datagrams, saved->file, self.ports, now_s);
    vector_free(&self.buffered_flows);
    return self.changed_buckets;
}
