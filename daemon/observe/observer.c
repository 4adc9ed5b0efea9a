#include "daemon/observe/observer.h"

#include <stdlib.h>

#include "daemon/base/loop_timer.h"
#include "daemon/observe/audit.h"
#include "daemon/observe/recorder.h"
#include "daemon/observe/trace.h"

enum { CAPTURE_RING_BYTES = 8 << 20, TRACE_RING_BYTES = 1 << 20, AUDIT_RING_BYTES = 2 << 20 };
enum { TICK_US = 5000, TICK_ACCURACY_US = 1000, RECORDS_PER_TICK = 512 };

enum loss { LOSS_RING_FULL, LOSS_SLOW_DISK, LOSS_WRITE_FAILED, LOSS_RELOADED, LOSS_COUNT };

static const char *const tap_names[TAP_KIND_COUNT] = {"capture", "trace", "audit"};
static const char *const loss_names[LOSS_COUNT] = {"ring_full", "slow_disk", "write_failed",
                                                   "reloaded"};
static const struct metric written_metric = {
    .name = "tap_written_total",
    .help = "Captured frames, traced packets and rule hits written.",
    .json_path = "taps/*/written",
    .labels = {"tap"}};
static const struct metric lost_metric = {.name = "tap_lost_total",
                                          .help =
                                              "Captured frames, traced packets and rule hits lost.",
                                          .json_path = "taps/*/lost/*",
                                          .labels = {"tap", "cause"}};

struct observer {
    struct taps_config config;
    struct tap_reader readers[TAP_KIND_COUNT];
    struct tap_stats stats[TAP_KIND_COUNT];
    u64 lost_in_rings[TAP_KIND_COUNT]; // saved when the rings are closed
    struct recorder recorder;
    struct audit audit;
    struct trace_tap tracing;
    sd_event_source *tick;
};

static bool map_rings(struct observer *self, const struct taps_spec *spec, struct layout layout,
                      struct queue_map *queue_map, struct error *error) {
    struct taps_config *config = &self->config;
    u32 places = queue_map->worker_count * (layout.kind == LAYOUT_FUSED ? 1 : layout.processors);
    config->ring_vectors[TAP_CAPTURE] = spec->capture_count ? CAPTURE_RING_BYTES / VEC16_BYTES : 0;
    config->ring_vectors[TAP_TRACE] = TRACE_RING_BYTES / VEC16_BYTES;
    config->ring_vectors[TAP_AUDIT] = spec->audit_actions ? AUDIT_RING_BYTES / VEC16_BYTES : 0;
    config->audit_actions = spec->audit_actions;
    config->note_bytes = 256 * 1024;
    self->tracing.command = tap_rings_map(queue_map, config, places, error);
    if (!self->tracing.command)
        return false;
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++)
        self->readers[kind] = tap_reader_open(config, places, kind);
    return true;
}

struct observer *observer_create(struct spec_lookup specs) {
    struct observer *self = allocate(1, sizeof *self);
    self->audit = (struct audit){
        .specs = specs, .reader = &self->readers[TAP_AUDIT], .stats = &self->stats[TAP_AUDIT]};
    self->tracing = (struct trace_tap){.specs = specs,
                                       .config = &self->config,
                                       .reader = &self->readers[TAP_TRACE],
                                       .stats = &self->stats[TAP_TRACE]};
    return self;
}

bool observer_open(struct observer *self, const struct spec *spec, struct layout layout,
                   struct queue_map *queue_map, struct error *error) {
    const struct taps_spec *taps = &spec->taps;
    if (!map_rings(self, taps, layout, queue_map, error))
        return false;
    if (taps->audit_actions) {
        self->audit.file = spool_open(&taps->audit, &(struct vector){0}, self->audit.stats, error);
        if (!self->audit.file)
            return fail_within(error, "audit");
    }
    return !taps->capture_count ||
           recorder_start(&self->recorder, spec, &self->readers[TAP_CAPTURE],
                          &self->stats[TAP_CAPTURE], error);
}

// Each tick reads only a few records, so that the loop's other work goes on under a flood.
static int on_tick(sd_event_source *source, uint64_t due_us, void *context) {
    (void)due_us;
    struct observer *self = context;
    bool busy = audit_serve(&self->audit, RECORDS_PER_TICK);
    busy |= trace_serve(&self->tracing, RECORDS_PER_TICK);
    sd_event_source_set_time_relative(source, busy ? 0 : TICK_US);
    return sd_event_source_set_enabled(
        source, self->audit.file || self->tracing.trace ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
}

bool observer_start(struct observer *self, sd_event *loop, struct error *error) {
    self->tick = loop_timer_create(loop, TICK_ACCURACY_US, on_tick, self, error);
    return self->tick;
}

void observer_trace(struct observer *self, const struct spec *spec, const json_t *request,
                    int client) {
    trace_start(&self->tracing, spec, request, client);
    sd_event_source_set_enabled(self->tick, SD_EVENT_ONESHOT);
}

void observer_catch_up(struct observer *self) {
    audit_serve(&self->audit, ~0U);
    trace_serve(&self->tracing, ~0U);
}

static u64 lost_to(const struct observer *self, u32 kind, enum loss cause) {
    const struct tap_stats *stats = &self->stats[kind];
    u64 losses[LOSS_COUNT] = {self->lost_in_rings[kind] + tap_reader_lost(&self->readers[kind]),
                              stats->slow_disk, stats->write_failed, stats->reloaded};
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
    recorder_stop(&self->recorder);
    audit_serve(&self->audit, ~0U);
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

    recorder_close(&self->recorder);
    spool_close(self->audit.file);
    log_totals(self, TAP_CAPTURE, "frame");
    log_totals(self, TAP_AUDIT, "hit");
    free(self);
}
