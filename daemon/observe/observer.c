#include "daemon/observe/observer.h"

#include <stdlib.h>

#include "daemon/base/loop_timer.h"
#include "daemon/observe/audit.h"
#include "daemon/observe/port_pcapng.h"
#include "daemon/observe/spool.h"
#include "daemon/observe/trace.h"
#include "lib/threads.h"

enum { CAPTURE_RING_BYTES = 8 << 20, TRACE_RING_BYTES = 1 << 20, AUDIT_RING_BYTES = 4 << 20 };

enum { NOTE_BYTES = 512 << 10 };
enum { TICK_US = 5000, RECORDS_PER_TICK = 512 };

enum loss {
    LOSS_RING_FULL,
    LOSS_SLOW_DISK,
    LOSS_WRITE_FAILED,
    LOSS_RELOADED,
    LOSS_RATE_LIMITED,
    LOSS_COUNT
};

static const char *const tap_names[TAP_KIND_COUNT] = {"capture", "trace", "audit"};
static const char *const loss_names[LOSS_COUNT] = {"ring_full", "slow_disk", "write_failed",
                                                   "reloaded", "rate_limited"};
static const struct metric written_metric = {
    .name = "tap_written_total",
    .help = "Captured frames, traced packets and audited events written.",
    .json_path = "taps/*/written",
    .labels = {"tap"}};
static const struct metric lost_metric = {
    .name = "tap_lost_total",
    .help = "Captured frames, traced packets and audited events lost.",
    .json_path = "taps/*/lost/*",
    .labels = {"tap", "cause"}};

struct observer {
    struct taps_config config;
    struct tap_reader readers[TAP_KIND_COUNT];
    struct tap_stats stats[TAP_KIND_COUNT];
    u64 lost_in_rings[TAP_KIND_COUNT]; // saved when the rings are closed
    struct spec_lookup specs;
    struct spool *audit_log;
    struct audit *audit;
    struct trace_tap tracing;
    sd_event_source *tick;

    // The thread that takes what the `capture` stages copied, and hands it to their files.
    struct thread recorder;
    atomic_bool stopping;
    struct spool *captures[MAX_CAPTURE_FILES];
    struct vector header, blocks; // of pcapng
};

static void spool_line(void *context, const char *line, size_t length, u32 events) {
    const struct observer *self = context;
    spool_add(self->audit_log, line, length, events);
}

// Only the supervisor's loop can name the rules, so it prints the audit log's lines.
static void take_audited(void *context, const struct tap_record *record) {
    struct observer *self = context;
    const struct spec *spec = self->specs.find(self->specs.context, record->head->generation);
    if (spec)
        audit_take(self->audit, spec, record);
    else
        self->stats[TAP_AUDIT].reloaded++;
}

// Stops at `enough` records, and returns whether more may be waiting.
static bool audit_serve(struct observer *self, u32 enough) {
    if (!self->audit)
        return false;
    bool more = audit_advance(self->audit, monotonic_ns(), enough);
    return tap_read(&self->readers[TAP_AUDIT], enough, take_audited, self) >= enough || more;
}

static void take_captured(void *context, const struct tap_record *record) {
    struct observer *self = context;
    self->blocks.length = 0;
    port_pcapng_add(&self->blocks, &self->header, record, NULL);
    spool_add(self->captures[record->head->subject], self->blocks.data, self->blocks.length, 1);
}

static void *run_recorder(void *argument) {
    enum { PAUSE_US = 250 };
    struct observer *self = argument;
    for (bool last = false; !last;) {
        last = self->stopping;
        if (!tap_read(&self->readers[TAP_CAPTURE], ~0U, take_captured, self))
            sleep_ns(PAUSE_US * NS_PER_US);
    }
    return NULL;
}

struct observer *observer_create(struct spec_lookup specs) {
    struct observer *self = allocate(1, sizeof *self);
    self->specs = specs;
    self->tracing = (struct trace_tap){.specs = specs,
                                       .config = &self->config,
                                       .reader = &self->readers[TAP_TRACE],
                                       .stats = &self->stats[TAP_TRACE]};
    return self;
}

bool observer_open(struct observer *self, const struct spec *spec, struct queue_map *queue_map,
                   struct error *error) {
    const struct taps_spec *taps = &spec->taps;
    struct taps_config *config = &self->config;
    u32 places = queue_map->worker_count;
    config->ring_vectors[TAP_CAPTURE] = taps->capture_count ? CAPTURE_RING_BYTES / VEC16_BYTES : 0;
    config->ring_vectors[TAP_TRACE] = TRACE_RING_BYTES / VEC16_BYTES;
    config->ring_vectors[TAP_AUDIT] = taps->audit_events ? AUDIT_RING_BYTES / VEC16_BYTES : 0;
    audit_configure_taps(taps, config);
    config->notes.room = NOTE_BYTES + (taps->capture_count ? CAPTURE_RING_BYTES : 0);
    self->tracing.command = tap_rings_map(queue_map, config, places, error);
    if (!self->tracing.command)
        return false;
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++)
        self->readers[kind] = tap_reader_open(config, places, kind);

    if (taps->audit_events) {
        self->audit_log =
            spool_open(&taps->audit, &(struct vector){0}, &self->stats[TAP_AUDIT], error);
        if (self->audit_log)
            self->audit = audit_create(taps, (struct audit_sink){spool_line, self},
                                       &self->stats[TAP_AUDIT], error);
        if (!self->audit)
            return fail_within(error, "audit");
    }
    self->header = port_pcapng_header(spec);
    for (u32 i = 0; i < taps->capture_count; i++) {
        self->captures[i] =
            spool_open(&taps->captures[i], &self->header, &self->stats[TAP_CAPTURE], error);
        if (!self->captures[i])
            return fail_within(error, "capture");
    }
    return !taps->capture_count ||
           thread_start(&self->recorder, "gw-recorder", run_recorder, self, error);
}

// Each tick reads only a few records, so that the loop's other work goes on under a flood.
static int on_tick(sd_event_source *source, UNUSED uint64_t due_us, void *context) {
    struct observer *self = context;
    bool busy = audit_serve(self, RECORDS_PER_TICK);
    busy |= trace_serve(&self->tracing, RECORDS_PER_TICK);
    if (self->audit_log || self->tracing.trace)
        loop_timer_set(source, busy ? 0 : TICK_US);
    return 0;
}

bool observer_start(struct observer *self, sd_event *loop, struct error *error) {
    self->tick = loop_timer_create(loop, on_tick, self, error);
    return self->tick;
}

void observer_trace(struct observer *self, const struct spec *spec, const json_t *request,
                    int client) {
    trace_start(&self->tracing, spec, request, client);
    loop_timer_set(self->tick, 0);
}

void observer_catch_up(struct observer *self) {
    audit_serve(self, ~0U);
    trace_serve(&self->tracing, ~0U);
}

static u64 lost_to(const struct observer *self, u32 kind, enum loss cause) {
    const struct tap_stats *stats = &self->stats[kind];
    u64 losses[LOSS_COUNT] = {self->lost_in_rings[kind] + tap_reader_lost(&self->readers[kind]),
                              stats->slow_disk, stats->write_failed, stats->reloaded,
                              stats->rate_limited};
    return losses[cause];
}

void observer_report(const struct observer *self, struct vector *samples) {
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++) {
        if (!self->config.ring_vectors[kind])
            continue;
        samples_add(samples, &written_metric, self->stats[kind].written, tap_names[kind], NULL);
        for (u32 cause = 0; cause < LOSS_COUNT; cause++)
            samples_add(samples, &lost_metric, lost_to(self, kind, cause), tap_names[kind],
                        loss_names[cause]);
    }
}

void observer_stop(struct observer *self) {
    self->tick = sd_event_source_disable_unref(self->tick);
    self->stopping = true;
    thread_join(&self->recorder);
    audit_serve(self, ~0U);
    audit_finish(self->audit);
    self->audit = NULL;
    trace_abandon(&self->tracing);
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++) {
        self->lost_in_rings[kind] = tap_reader_lost(&self->readers[kind]);
        tap_reader_close(&self->readers[kind]);
    }
}

static void log_totals(const struct observer *self, enum tap_kind kind, const char *unit) {
    u64 written = self->stats[kind].written;
    u64 lost = 0;
    for (u32 cause = 0; cause < LOSS_COUNT; cause++)
        lost += lost_to(self, kind, cause);
    if (written || lost)
        log_info("%s: %llu %s%s written, %llu lost", tap_names[kind], written, unit,
                 plural(written), lost);
}

void observer_close(struct observer *self) {
    for (u32 i = 0; i < MAX_CAPTURE_FILES; i++)
        spool_close(self->captures[i]);
    vector_free(&self->header);
    vector_free(&self->blocks);
    spool_close(self->audit_log);
    log_totals(self, TAP_CAPTURE, "frame");
    log_totals(self, TAP_AUDIT, "event");
    free(self);
}
