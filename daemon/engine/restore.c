#include "daemon/engine/restore.h"
#include "kernels/proto/protocols.h"

#include <stdlib.h>

#include "kernels/flow/eviction.h"
#include "kernels/flow/tcp.h"

// The log is read after all marks, and then each of these finds its flow.
struct holding {
    u32 saved_place, place;
    bool found_first, failed;
};

struct restore {
    struct mirror saved;
    u32 saved_places;
    int ports[256]; // today's index for each saved one, or -1
    u32 newest;     // the time of the latest mark
    const struct flow_table *table;
    u32 flow_timeout_s, now_s;
    struct vector holdings; // by rising `saved_place`
};

// Mark times have 24 bits, and wrap.
static int ticks_between(u32 earlier, u32 later) {
    return (int)((later - earlier) << 8) >> 8;
}

static struct restore restore_begin(const struct mirror_file *saved, const u32 *port_ids) {
    const struct mirror_header *header = mirror_file_header(saved);
    struct restore self = {.saved = mirror_file_parts(saved, header),
                           .saved_places = header->bucket_count * BUCKET_FLOWS};
    memset(self.ports, -1, sizeof self.ports);
    for (u32 old = 0; old < MAX_PORTS; old++)
        for (int port = 0; port < MAX_PORTS; port++)
            if (port_ids[port] && port_ids[port] == header->port_ids[old])
                self.ports[old] = port;
    bool any = false;
    for (const struct saved_flow *entry = self.saved.entries;
         entry < self.saved.entries + self.saved_places; entry++) {
        if (entry->id && (!any || ticks_between(self.newest, entry->time_and_port >> 8) > 0))
            self.newest = entry->time_and_port >> 8;
        any |= entry->id != 0;
    }
    return self;
}

// Flows do not age while no daemon runs, so the two engines' clocks need not agree. A mark's time
// is up to a tick older than its flow's last packet.
static u32 age_of(const struct restore *self, u32 time) {
    int ticks = ticks_between(time, self->newest);
    return ticks > 1 ? (u32)(ticks - 1) * SAVED_TICK_S : 0;
}

static u32 saved_field(const struct saved_flow *entry, u32 shift, u32 bits) {
    return (entry->state >> shift) % (1U << bits);
}

static bool saved_is_torn(const struct saved_flow *entry) {
    return entry->state >> SAVED_CHECK != saved_check(entry);
}

// Most marks are of connections that have ended, and restoring those would take the longest.
static bool saved_is_of_use(const struct saved_flow *entry) {
    bool unsettled = entry->state & (SAVED_HAS_RECORDS | SAVED_IN_BODY | SAVED_LENGTH_FORK) ||
                     saved_field(entry, SAVED_ACTION, 2) || saved_field(entry, SAVED_GUARD, 2) ||
                     saved_field(entry, SAVED_MODE, 2) == STREAM_BODY;
    return entry->id && (unsettled || !(entry->state & SAVED_CLOSED));
}

static bool saved_is_restored(const struct restore *self, const struct saved_flow *entry) {
    u32 most_age_s = entry->state & SAVED_ESTABLISHED ? MAX_FLOW_TIMEOUT_S : HALF_OPEN_TIMEOUT_S;
    return saved_is_of_use(entry) && self->ports[(u8)entry->time_and_port] >= 0 &&
           age_of(self, entry->time_and_port >> 8) <= most_age_s;
}

u32 restore_ports(const struct mirror_file *saved, const u32 *port_ids) {
    if (!saved->region.start)
        return 0;
    struct restore self = restore_begin(saved, port_ids);
    u32 ports = 0;
    for (u32 i = 0; i < self.saved_places; i++)
        if (saved_is_restored(&self, &self.saved.entries[i]))
            ports |= 1U << self.ports[(u8)self.saved.entries[i].time_and_port];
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
        sys_store(&table->flows[bucket * BUCKET_FLOWS].flow.place, 0);
        sys_store(&table->buckets[bucket].locks, 0);
    }
}

// A saved bucket covers a range of IDs, which may now lie in several.
static void restore_tombstones(const struct restore *self) {
    const struct flow_table *table = self->table;
    u64 saved_count = self->saved_places / BUCKET_FLOWS;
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

// Its next bytes are undecided, as if its buffer had been taken.
static void lose_bytes(const struct restore *self, struct flow *flow) {
    struct pool_user user = pool_user_for(self, flow->id);
    struct stream *stream = &flow->stream;
    u32 base = flow->reasm.base;
    flow_release_buffers(self->table, &user, flow);
    if (stream->mode == STREAM_SEARCHING && !stream->holds_start) {
        flow_extension(self->table, flow)->unbuffered =
            (struct seq_range){.begin = base, .end = base + STREAM_WINDOW_BYTES};
        stream->has_unbuffered = true;
        flow->logs = false;
        return;
    }
    stream->mode = stream->mode == STREAM_OPAQUE ? STREAM_MESSAGES : stream->mode;
    stream->pending = stream->mode == STREAM_MESSAGES;
    flow->reasm = (struct reasm_buffer){.base = stream->next, .extent = 1};
    flow->series += SERIES_STEP; // which the log lacks, so that the next start knows too
    flow->logs = true;
}

static void restore_place(struct stream *stream, struct fork *fork,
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
    stream->holds_start = entry->state & SAVED_HOLDS_START;
    stream->unsure = true;
    flow->opened = entry->state & SAVED_OPENED;
    flow->established = entry->state & SAVED_ESTABLISHED;
    flow->closed = entry->state & SAVED_CLOSED;
    if (saved_field(entry, SAVED_ACTION, 2)) {
        flow->block = (struct block){.cause = entry->detail,
                                     .lacking = entry->second_detail,
                                     .action = saved_field(entry, SAVED_ACTION, 2),
                                     .partly_sent = entry->state & SAVED_PARTLY_SENT};
        return;
    }
    if (saved_field(entry, SAVED_GUARD, 2))
        flow_set_guard(flow, saved_field(entry, SAVED_GUARD, 2), entry->second_detail,
                       self->now_s + 2 * GUARD_SECONDS);
    if (stream->kind) // what lies just before `next` has been read, and is no earlier message
        stream->origin -= MOST_SKIP_BYTES;
    if (stream_is_followed(stream)) {
        restore_place(stream, extension->forks, entry);
    } else if (stream->mode == STREAM_SEARCHING) {
        stream->last_start = entry->detail;
        stream->has_unbuffered = entry->state & SAVED_HAS_UNBUFFERED;
        if (stream->has_unbuffered)
            extension->unbuffered = (struct seq_range){
                .begin = entry->second_detail - MOST_SKIP_BYTES, .end = entry->second_detail};
    }
}

static void settle(const struct restore *self, struct flow *flow, const struct saved_flow *entry) {
    u32 seen_s = self->now_s - age_of(self, entry->time_and_port >> 8);
    flow->seen_s = seen_s;
    *flow_expiry(self->table, flow) = flow_expiry_of(flow, self->flow_timeout_s, seen_s);
    mirror_save_flow(self->table, flow, seen_s);
}

static void restore_flow(struct restore *self, u32 saved_place) {
    const struct saved_flow *entry = &self->saved.entries[saved_place];
    struct pool_user user = pool_user_for(self, entry->id);
    struct flow_copy copy = {.locked = true};
    struct flow *flow = &copy.flow;
    flow_add(self->table, &user, entry->id, self->ports[(u8)entry->time_and_port], ARRIVAL_SYN,
             flow);
    flow_clear(flow);
    restore_state(self, flow, entry);
    struct holding holding = {.saved_place = saved_place, .place = flow->place};
    if (!flow->block.action && (entry->state & SAVED_INCOMPLETE || saved_is_torn(entry)))
        lose_bytes(self, flow);
    else if (!flow->block.action && entry->state & SAVED_HAS_RECORDS)
        vector_append(&self->holdings, &holding, sizeof holding);
    settle(self, flow, entry);
    if (entry->state & SAVED_HAS_RECORDS) // so that a smaller table knows what it evicts
        flow->reasm.extent = 1;
    flow_put_back(self->table, &copy);
}

// NULL if a later one has evicted it.
static struct flow *flow_of(const struct restore *self, const struct holding *holding) {
    struct flow *flow = &self->table->flows[holding->place].flow;
    return flow->id == self->saved.entries[holding->saved_place].id ? flow : NULL;
}

// As the data plane would hold them, but no flow loses its bytes for these.
static bool hold_again(const struct restore *self, struct flow *flow, struct segment segment) {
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

static int compare_places(const void *place, const void *holding) {
    u32 other = ((const struct holding *)holding)->saved_place;
    return (*(const u32 *)place > other) - (*(const u32 *)place < other);
}

// Any vec16 may start a record, since the ring has overwritten some in part. Returns the number
// of vec16s to move on by.
static u32 restore_record(const struct restore *self, u32 at, struct vec16 *bytes) {
    u32 mask = self->saved.log_vectors - 1;
    struct log_record record;
    memcpy(&record, &self->saved.log[at], sizeof record);
    if (!record.length || record.place >= self->saved_places)
        return 1;
    struct holding *holding =
        bsearch(&record.place, self->holdings.data, VECTOR_COUNT(&self->holdings, struct holding),
                sizeof *holding, compare_places);
    const struct saved_flow *entry = &self->saved.entries[record.place];
    if (!holding || (record.series & ~RECORD_IS_FIRST) != (u16)entry->series)
        return 1;
    u64 check = entry->id;
    for (u32 i = 0; i < vec16_count(record.length); i++)
        check = log_check_step(check, bytes[i] = self->saved.log[(at + 1 + i) & mask]);
    if (log_check_end(check, &record) != record.check)
        return 1;
    struct flow *flow = flow_of(self, holding);
    struct segment segment = {.text = text_of((const u8 *)bytes, record.length), .seq = record.seq};
    holding->found_first |= record.series & RECORD_IS_FIRST;
    holding->failed = holding->failed || !flow || !hold_again(self, flow, segment);
    return 1 + vec16_count(record.length);
}

static void finish_holding(const struct restore *self, struct flow *flow,
                           const struct holding *holding) {
    const struct saved_flow *entry = &self->saved.entries[holding->saved_place];
    struct pool_user user = pool_user_for(self, flow->id);
    if (holding->failed || !holding->found_first) {
        lose_bytes(self, flow);
    } else if (flow->stream.mode == STREAM_MESSAGES && buffer_lock(&user, &flow->reasm.ref)) {
        flow->stream.pending = reasm_run(&user, &flow->reasm, flow->stream.next).length;
        buffer_unlock(&user, &flow->reasm.ref, BUFFER_NEEDED);
    }
    settle(self, flow, entry);
}

static void restore_log(const struct restore *self) {
    const struct holding *holdings = self->holdings.data;
    size_t count = VECTOR_COUNT(&self->holdings, struct holding);
    for (size_t i = 0; i < count; i++)
        if (flow_of(self, &holdings[i]))
            flow_of(self, &holdings[i])->reasm.extent = 0;
    struct vec16 *bytes = allocate(vec16_count(0xffff), sizeof *bytes);
    for (u32 at = 0; count && at < self->saved.log_vectors;)
        at += restore_record(self, at, bytes);
    free(bytes);
    for (size_t i = 0; i < count; i++)
        if (flow_of(self, &holdings[i]))
            finish_holding(self, flow_of(self, &holdings[i]), &holdings[i]);
}

void restore_flows(const struct flow_table *table, const struct mirror_file *saved,
                   const u32 *port_ids, u32 flow_timeout_s, u32 now_s) {
    struct restore self = restore_begin(saved, port_ids);
    self.table = table;
    self.flow_timeout_s = flow_timeout_s;
    self.now_s = now_s;
    restore_tombstones(&self);
    for (u32 i = 0; i < self.saved_places; i++)
        if (saved_is_restored(&self, &self.saved.entries[i]))
            restore_flow(&self, i);
    restore_log(&self);
    vector_free(&self.holdings);
}
