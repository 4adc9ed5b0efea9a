#include "daemon/observe/audit.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/observe/eve.h"
#include "daemon/observe/event_json.h"
#include "daemon/observe/line_rate.h"
#include "kernels/util/siphash.h"
#include "lib/threads.h"

enum { SUMMED_S = 10, MOST_SUMS = 1 << 16, MOST_SUM_BYTES = 32 << 20, MOST_FLOWS = 1 << 19 };

// The repeats of a line that has been written.
struct sum {
    struct timed_item item;
    u32 hits;
    u64 until_ns;
    struct vector start; // of the line for the first of them
};

struct audit {
    u32 events;
    bool is_eve;
    struct audit_sink sink;
    struct tap_stats *stats;
    struct line_rate rate;
    u64 secret[2];
    u64 now_ns;
    struct timed_table sums, flows;
    size_t sum_bytes;
    struct vector findings; // of the current packet
    struct vector line;
    FILE *out; // appends to `line`
};

void audit_configure_taps(const struct taps_spec *taps, struct taps_config *config) {
    config->audit_events = taps->audit_events;
    config->hits_stand_for_drops = taps->audit_format != AUDIT_FORMAT_EVE;
    config->notes.audit_actions = taps->audit_actions;
}

static ssize_t append_to_line(void *line, const char *bytes, size_t length) {
    vector_append(line, bytes, length);
    return (ssize_t)length;
}

struct audit *audit_create(const struct taps_spec *taps, struct audit_sink sink,
                           struct tap_stats *stats, struct error *error) {
    struct audit *self = allocate(1, sizeof *self);
    *self = (struct audit){.events = taps->audit_events,
                           .is_eve = taps->audit_format == AUDIT_FORMAT_EVE,
                           .sink = sink,
                           .stats = stats,
                           .rate.cost_ns = stats ? NS_PER_S / taps->audit_rate : 0};
    self->out = fopencookie(&self->line, "w", (cookie_io_functions_t){.write = append_to_line});
    if (!self->out) {
        fail(error, "cannot start the audit log: %s", strerror(errno));
        free(self);
        return NULL;
    }
    if (stats)
        arc4random_buf(self->secret, sizeof self->secret);
    timed_table_init(&self->sums, MOST_SUMS);
    timed_table_init(&self->flows, self->is_eve ? MOST_FLOWS : 1);
    return self;
}

static bool logs(const struct audit *self, enum audit_event event) {
    return self->events >> event & 1;
}

// Counts the events as lost if the rate leaves no room for their line.
static bool admit(struct audit *self, enum line_rank rank, u32 events) {
    bool admitted = line_rate_admit(&self->rate, rank, self->now_ns);
    if (!admitted)
        self->stats->rate_limited += events;
    return admitted;
}

static void write_line(struct audit *self, u32 events) {
    fflush(self->out);
    self->sink.write(self->sink.context, self->line.data, self->line.length, events);
    self->line.length = 0;
}

static void end_finding(struct audit *self, u32 hits, u64 until_ns) {
    if (self->is_eve)
        eve_print_finding_end(hits, self->out);
    else
        print_audit_line_end(hits, until_ns, self->out);
    write_line(self, hits);
}

static void end_sum(struct audit *self, struct timed_item *item) {
    struct sum *sum = (struct sum *)item;
    if (sum->hits && admit(self, LINE_USUAL, sum->hits)) {
        fwrite(sum->start.data, 1, sum->start.length, self->out);
        end_finding(self, sum->hits, sum->until_ns);
    }
    timed_table_remove(&self->sums, item);
    self->sum_bytes -= sum->start.length;
    vector_free(&sum->start);
    free(sum);
}

static void end_flow(struct audit *self, struct timed_item *item, const char *reason) {
    if (logs(self, AUDIT_FLOW) && admit(self, LINE_ROUTINE, 1)) {
        eve_print_flow((struct flow_record *)item, reason, self->out);
        write_line(self, 1);
    }
    timed_table_remove(&self->flows, item);
    free(item);
}

static void take_bytes(struct sip *sip, struct text text) {
    for (u32 at = 0; at < text.length; at += sizeof(u64)) {
        u64 word = 0;
        memcpy(&word, text.bytes + at, min_u32(text.length - at, sizeof word));
        sip_take(sip, word);
    }
    sip_take(sip, text.length);
}

static void take_headers(struct sip *sip, const struct headers *headers, const u8 *src,
                         const u8 *dst) {
    take_bytes(sip, text_of(src, 16));
    take_bytes(sip, text_of(dst, 16));
    sip_take(sip, (u64)headers->vlan << 48 | (u64)headers->ethertype << 32 |
                      (u32)headers->src_port << 16 | headers->dst_port);
    sip_take(sip, headers->protocol);
}

// The same for the packets whose lines would differ only in their time and length.
static struct sip hash_packet(const struct audit *self, const struct tap_record *record) {
    const struct noted_event *noted = &record->noted;
    const struct event *event = noted->event;
    struct sip sip = sip_start(self->secret);
    sip_take(&sip, (u64)record->head->generation << 32 | (u32)event->packet.port << 16 |
                       (u32)event->packet.pipeline << 8 | event->packet.outcome.verdict);
    take_headers(&sip, &event->packet.headers, event->src, event->dst);
    if (event->tunnel.kind)
        take_headers(&sip, &event->inner, event->inner_src, event->inner_dst);
    for (const u8 *at = noted->notes; at < noted->notes_end;
         at = note_end((const struct note *)at)) {
        const struct note *note = (const struct note *)at;
        u32 fields = note->kind == NOTE_DNS_QUERY ? 2 : NOTE_FIELDS; // not a query's ID
        for (u32 i = 0; i < fields && (note_is_message(note->kind) || note->kind == NOTE_SEARCHED);
             i++)
            take_bytes(&sip, note_text(note, i));
    }
    return sip;
}

static void print_finding(struct audit *self, const struct eve_packet *packet,
                          struct finding *finding) {
    finding_explain(finding, packet->spec, &packet->record->noted);
    if (self->is_eve)
        eve_print_finding(packet, finding, self->out);
    else
        print_audit_line(packet->spec, &packet->record->noted, finding, self->out);
}

static void add_to_sum(struct audit *self, struct sum *sum, const struct eve_packet *packet,
                       struct finding *finding) {
    if (!sum->hits) {
        print_finding(self, packet, finding);
        fflush(self->out);
        vector_append(&sum->start, self->line.data, self->line.length);
        self->sum_bytes += self->line.length;
        self->line.length = 0;
    }
    sum->hits += finding->count;
    sum->until_ns = packet->record->head->time_ns;
}

static void log_finding(struct audit *self, const struct eve_packet *packet,
                        struct finding *finding, struct sip sip) {
    const struct noted_event *noted = &packet->record->noted;
    struct outcome outcome = finding->outcome;
    u64 kind = (u64)noted->event->packet.pipeline << 40 | (u64)outcome.stage << 32 |
               (u32)outcome.rule << 16 | (u32)outcome.reason << 8 | finding->enforced;
    sip_take(&sip, kind);
    sip_take(&sip, self->is_eve && finding->hit ? (const u8 *)finding->hit - noted->notes : 0);
    take_bytes(&sip,
               text_of((const u8 *)finding->cause, finding->cause ? strlen(finding->cause) : 0));
    u64 key = sip_squeeze(&sip);
    struct sum *sum = (struct sum *)timed_table_find(&self->sums, key);
    if (sum) {
        add_to_sum(self, sum, packet, finding);
    } else if (admit(self, line_rate_rank(&self->rate, kind, self->now_ns), finding->count)) {
        print_finding(self, packet, finding);
        end_finding(self, finding->count, 0);
        sum = allocate(1, sizeof *sum);
        sum->item = (struct timed_item){.key = key, .due_ns = self->now_ns + SUMMED_S * NS_PER_S};
        timed_table_add(&self->sums, &sum->item);
    }
    while (self->sums.count > MOST_SUMS || self->sum_bytes > MOST_SUM_BYTES)
        end_sum(self, timed_table_due(&self->sums, ~0ULL));
}

static struct flow_record *count_in_flow(struct audit *self, struct eve_packet *packet) {
    const struct tap_record *record = packet->record;
    struct flow_tuple tuple = packet->tuple;
    struct flow_tuple answered = record_answered_tuple(record, &tuple);
    if (answered.has_ports &&
        timed_table_find(&self->flows, record_flow_key(record, &answered, self->secret)))
        tuple = answered;
    u64 key = record_flow_key(record, &tuple, self->secret);
    struct flow_record *flow = (struct flow_record *)timed_table_find(&self->flows, key);
    if (flow && flow_record_is_outdated(flow, record)) {
        end_flow(self, &flow->item, "tcp_reuse");
        flow = NULL;
    }
    if (flow)
        timed_table_remove(&self->flows, &flow->item);
    else
        flow = flow_record_create(&tuple, key, record, packet->interface);
    if (self->flows.count >= MOST_FLOWS)
        end_flow(self, timed_table_due(&self->flows, ~0ULL), "forced");
    packet->side = flow_record_side(flow, &tuple);
    flow_record_count(flow, record, packet->side, self->now_ns);
    timed_table_add(&self->flows, &flow->item);
    return flow;
}

// Gives the packet its flow, and logs its messages.
static void take_for_eve(struct audit *self, struct eve_packet *packet) {
    const struct noted_event *noted = &packet->record->noted;
    const struct port_spec *port = &packet->spec->ports[noted->event->packet.port];
    packet->interface = port->interface ? port->interface : port->name;
    packet->tuple = record_tuple(packet->record);
    if (!packet->tuple.ip_version)
        return;
    struct flow_record *flow = count_in_flow(self, packet);
    packet->flow = flow;
    flow->alerted |= self->findings.length > 0;
    for (const u8 *at = noted->notes; at < noted->notes_end;
         at = note_end((const struct note *)at)) {
        const struct note *note = (const struct note *)at;
        if (!note_is_message(note->kind))
            continue;
        flow->app_protocol = eve_protocol_of(packet, note);
        if (logs(self, eve_event_of(packet, note)) && admit(self, LINE_ROUTINE, 1)) {
            eve_print_message(packet, note, self->out);
            write_line(self, 1);
        }
    }
}

void audit_take(struct audit *self, const struct spec *spec, const struct tap_record *record) {
    struct eve_packet packet = {.spec = spec, .record = record};
    self->findings.length = 0;
    findings_of_hits(&record->noted, self->is_eve, &self->findings);
    if (self->is_eve)
        take_for_eve(self, &packet);
    if (logs(self, AUDIT_DROP))
        findings_of_drops(&record->noted, !self->is_eve, &self->findings);
    if (!self->findings.length)
        return;
    struct sip sip = hash_packet(self, record);
    for (size_t i = 0; i < VECTOR_COUNT(&self->findings, struct finding); i++)
        log_finding(self, &packet, (struct finding *)self->findings.data + i, sip);
}

bool audit_advance(struct audit *self, u64 now_ns, u32 most) {
    self->now_ns = later_of(self->now_ns, now_ns);
    for (struct timed_item *due; most && (due = timed_table_due(&self->sums, self->now_ns)); most--)
        end_sum(self, due);
    for (struct timed_item *due; most && (due = timed_table_due(&self->flows, self->now_ns));
         most--)
        end_flow(self, due, "timeout");
    return !most;
}

void audit_finish(struct audit *self) {
    if (!self)
        return;
    while (self->flows.count)
        end_flow(self, timed_table_due(&self->flows, ~0ULL), "shutdown");
    self->rate.cost_ns = 0; // there are no more sums than the rate has let lines through
    while (self->sums.count)
        end_sum(self, timed_table_due(&self->sums, ~0ULL));
    timed_table_free(&self->sums);
    timed_table_free(&self->flows);
    fclose(self->out);
    vector_free(&self->line);
    vector_free(&self->findings);
    free(self);
}
