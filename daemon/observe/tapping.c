#include "daemon/observe/tapping.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/observe/audit.h"
#include "daemon/observe/recorder.h"
#include "daemon/observe/trace.h"

enum { CAPTURE_RING_BYTES = 8 << 20, TRACE_RING_BYTES = 1 << 20, AUDIT_RING_BYTES = 2 << 20 };
enum { TICK_US = 5000, TICK_ACCURACY_US = 1000, RECORDS_IN_A_TURN = 512 };

enum loss { LOSS_RING_FULL, LOSS_SLOW_DISK, LOSS_WRITE_FAILED, LOSS_RELOADED, LOSS_COUNT };

static const char *const tap_names[TAP_KIND_COUNT] = {"capture", "trace", "audit"};
static const char *const loss_names[LOSS_COUNT] = {"ring_full", "slow_disk", "write_failed",
                                                   "reloaded"};
static const struct metric written_metric = {
    "tap_written_total",
    "Captured frames, traced packets and rule hits written.",
    "taps/*/written",
    {"tap"}};
static const struct metric lost_metric = {"tap_lost_total",
                                          "Captured frames, traced packets and rule hits lost.",
                                          "taps/*/lost/*",
                                          {"tap", "cause"}};

struct tapping {
    struct taps_config plan;
    struct tap_reader readers[TAP_KIND_COUNT];
    struct tap_tally tallies[TAP_KIND_COUNT];
    u64 lost_in_rings[TAP_KIND_COUNT]; // once those are gone
    struct recorder recorder;
    struct audit audit;
    struct trace_tap tracing;
    sd_event_source *tick;
};

static bool map_rings(struct tapping *self, struct daemon *daemon, struct error *error) {
    const struct taps_spec *spec = &daemon->spec->taps;
    struct queue_map *queue_map = &daemon->ports.queue_map;
    struct layout layout = daemon->device.layout;
    struct taps_config *plan = &self->plan;
    u32 places = queue_map->worker_count * (layout.kind == LAYOUT_FUSED ? 1 : layout.processors);
    plan->ring_vectors[TAP_CAPTURE] = spec->capture_count ? CAPTURE_RING_BYTES / VEC16_BYTES : 0;
    plan->ring_vectors[TAP_TRACE] = TRACE_RING_BYTES / VEC16_BYTES;
    plan->ring_vectors[TAP_AUDIT] = spec->audit_actions ? AUDIT_RING_BYTES / VEC16_BYTES : 0;
    plan->audit_actions = spec->audit_actions;
    plan->place_bytes = taps_ring_offset(plan, TAP_KIND_COUNT);
    struct trace_command *order =
        queue_map_map(queue_map, sizeof *order + (size_t)places * plan->place_bytes, error);
    if (!order)
        return false;
    plan->command = self->tracing.order = order;
    plan->places = (u8 *)(order + 1);
    queue_map->tap_places = places;
    for (u32 i = 0; i < queue_map->worker_count; i++)
        queue_map->configs[i].taps.config = *plan;
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++)
        self->readers[kind] = tap_reader_open(plan, places, kind);
    return true;
}

bool tapping_open(struct daemon *daemon, struct error *error) {
    const struct taps_spec *spec = &daemon->spec->taps;
    struct tapping *self = daemon->tapping = allocate(1, sizeof *self);
    self->audit = (struct audit){daemon, &self->readers[TAP_AUDIT], &self->tallies[TAP_AUDIT]};
    self->tracing = (struct trace_tap){daemon, NULL, &self->plan, &self->readers[TAP_TRACE],
                                       &self->tallies[TAP_TRACE]};
    if (!map_rings(self, daemon, error))
        return false;
    if (spec->audit_actions) {
        self->audit.file = spool_open(&spec->audit, &(struct vector){0}, self->audit.tally, error);
        if (!self->audit.file)
            return fail_within(error, "audit");
    }
    return !spec->capture_count ||
           recorder_start(&self->recorder, daemon->spec, &self->readers[TAP_CAPTURE],
                          &self->tallies[TAP_CAPTURE], error);
}

// Each turn is short, so that the loop's other duties go on under a flood.
static int on_tick(sd_event_source *source, uint64_t due_us, void *context) {
    (void)due_us;
    struct tapping *self = context;
    bool busy = audit_serve(&self->audit, RECORDS_IN_A_TURN);
    busy |= trace_serve(&self->tracing, RECORDS_IN_A_TURN);
    sd_event_source_set_time_relative(source, busy ? 0 : TICK_US);
    return sd_event_source_set_enabled(
        source, self->audit.file || self->tracing.trace ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
}

bool tapping_start(struct tapping *self, struct error *error) {
    int status = sd_event_add_time_relative(self->tracing.daemon->loop, &self->tick,
                                            CLOCK_MONOTONIC, 0, TICK_ACCURACY_US, on_tick, self);
    return status >= 0 || fail(error, "cannot set up the event loop: %s", strerror(-status));
}

void tapping_trace(struct daemon *daemon, const json_t *request, int client) {
    trace_start(&daemon->tapping->tracing, request, client);
    sd_event_source_set_enabled(daemon->tapping->tick, SD_EVENT_ONESHOT);
}

void tapping_catch_up(struct tapping *self) {
    audit_serve(&self->audit, ~0U);
    trace_serve(&self->tracing, ~0U);
}

static u64 lost_to(const struct tapping *self, u32 kind, enum loss cause) {
    const struct tap_tally *tally = &self->tallies[kind];
    u64 losses[LOSS_COUNT] = {self->lost_in_rings[kind] + tap_reader_lost(&self->readers[kind]),
                              tally->slow_disk, tally->write_failed, tally->reloaded};
    return losses[cause];
}

void tapping_report(const struct tapping *self, struct vector *samples) {
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++) {
        if (!self->plan.ring_vectors[kind])
            continue;
        struct sample sample = {&written_metric, {tap_names[kind]}, self->tallies[kind].written};
        vector_append(samples, &sample, sizeof sample);
        for (u32 cause = 0; cause < LOSS_COUNT; cause++) {
            sample = (struct sample){
                &lost_metric, {tap_names[kind], loss_names[cause]}, lost_to(self, kind, cause)};
            vector_append(samples, &sample, sizeof sample);
        }
    }
}

void tapping_stop(struct tapping *self) {
    if (!self)
        return;
    self->tick = sd_event_source_disable_unref(self->tick);
    recorder_stop(&self->recorder);
    audit_serve(&self->audit, ~0U);
    trace_abandon(&self->tracing);
    for (u32 kind = 0; kind < TAP_KIND_COUNT; kind++) {
        self->lost_in_rings[kind] = tap_reader_lost(&self->readers[kind]);
        tap_reader_close(&self->readers[kind]);
    }
}

static void log_totals(const struct tapping *self, enum tap_kind kind, const char *unit) {
    u64 written = self->tallies[kind].written;
    u64 lost = 0;
    for (u32 cause = 0; cause < LOSS_COUNT; cause++)
        lost += lost_to(self, kind, cause);
    if (written || lost)
        log_info("%s: %llu %s%s written, %llu lost", tap_names[kind], written, unit,
                 plural(written), lost);
}

void tapping_close(struct tapping *self) {
    if (!self)
        return;
    recorder_close(&self->recorder);
    spool_close(self->audit.file);
    log_totals(self, TAP_CAPTURE, "frame");
    log_totals(self, TAP_AUDIT, "hit");
    free(self);
}
