// One worker and one queue stand for all ports, so everything comes out in the order it went in.
#include "tools/replay/replay.h"

#include <stdlib.h>
#include <unistd.h>

#include "daemon/engine/schedules.h"
#include "daemon/observe/audit.h"
#include "daemon/observe/event_json.h"
#include "daemon/observe/reader.h"
#include "daemon/ports/plain/files.h"
#include "daemon/stats/snapshot.h"
#include "tools/replay/order.h"
#include "tools/replay/tensors.h"

enum { CHUNK_BYTES = 2048 };

struct replay {
    const struct replay_request *request;
    struct device device;
    struct queue_map queue_map;
    struct engine *engine;
    struct host_end end;
    struct file_source source;
    struct replay_order order;
    struct capture_writer writer;
    struct tap_reader events;
    u64 frames_printed;
    struct output verdicts, audit_log;
    struct audit *audit;
    struct replayed_tensors tensors;
    u64 next_progress_ns; // 0 unless on a terminal
    bool progress_shown;
};

static u32 port_of(const struct replay_request *request, const struct frame *frame) {
    const struct port_by_source *rules = request->by_source.data;
    size_t count = VECTOR_COUNT(&request->by_source, struct port_by_source);
    struct headers headers = count ? frame_headers(frame) : (struct headers){0};
    for (size_t i = 0; headers.flags & HAS_ADDRESSES && i < count; i++)
        if (prefix_holds(&rules[i].prefix, headers.ip_version,
                         frame->bytes + src_address_offset(&headers)))
            return rules[i].port;
    return request->port;
}

static struct destination route(const void *context, const struct frame *frame) {
    struct replay *replay = (struct replay *)context;
    bool filters = replay->request->spec->program->needs_flows;
    return (struct destination){.port = port_of(replay->request, frame),
                                .after = filters ? replay_order_next(&replay->order, frame) : 0};
}

static bool open_events(struct replay *replay, struct error *error) {
    enum { NOTE_BYTES = 8 << 20 };
    struct taps_config taps = {.ring_vectors[TAP_REPLAY] = 2 * NOTE_BYTES / VEC16_BYTES,
                               .notes.room = NOTE_BYTES};
    if (replay->request->audit)
        audit_configure_taps(&replay->request->spec->taps, &taps);
    if (!tap_rings_map(&replay->queue_map, &taps, 1, error))
        return false;
    replay->events = tap_reader_open(&taps, 1, TAP_REPLAY);
    return true;
}

static void print_event(void *context, const struct tap_record *record) {
    struct replay *replay = context;
    if (replay->verdicts.file)
        print_verdict_line(replay->request->spec, &record->noted, ++replay->frames_printed,
                           replay->verdicts.file);
    if (replay->audit) {
        audit_advance(replay->audit, record->head->time_ns, ~0U);
        audit_take(replay->audit, replay->request->spec, record);
    }
}

static void write_audit_line(void *context, const char *line, size_t length, UNUSED u32 events) {
    fwrite(line, 1, length, context);
}

static bool open_audit(struct replay *replay, struct error *error) {
    if (!output_open(&replay->audit_log, replay->request->audit, error))
        return false;
    struct audit_sink sink = {write_audit_line, replay->audit_log.file};
    replay->audit = audit_create(&replay->request->spec->taps, sink, NULL, error);
    return replay->audit;
}

static bool map_queue(struct replay *replay, struct error *error) {
    const struct replay_request *request = replay->request;
    struct file_source *source = &replay->source;
    size_t buffer_bytes = (size_t)FILE_CHUNKS * CHUNK_BYTES;
    u32 slot_bytes = GENERATED_FRAME_BYTES + (request->spec->program->responds ? MAX_REPLY_MTU : 0);
    size_t bounce_bytes = (size_t)file_queue_shape.tx_slots * slot_bytes;
    queue_map_init(&replay->queue_map, 1);
    replay->queue_map.repeatable = true;
    source->buffers = queue_map_map(&replay->queue_map, buffer_bytes + bounce_bytes, error);
    source->chunk_bytes = CHUNK_BYTES;
    source->laps = source->end_count = 1;
    source->ends = &replay->end;
    source->route = route;
    source->route_context = replay;
    replay->order.is_parallel =
        replay->device.kind == DEVICE_GPU || replay->device.layout.kind != LAYOUT_FUSED;

    struct gw_raw_queue queue;
    if (!source->buffers ||
        !host_end_create(&replay->end, &queue, file_queue_shape, &replay->queue_map, error))
        return false;
    queue.buffers_begin = (u64)source->buffers;
    queue.buffers_end = queue.buffers_begin + buffer_bytes;
    queue.dma = (struct gw_dma_range){.bounce = queue.buffers_end, .slot_bytes = slot_bytes};

    for (u32 i = 0; i < request->spec->schedule_count; i++)
        if (!queue_map_add_timed_queue(&replay->queue_map, 0, i, &request->spec->schedules[i], 0, 0,
                                       error))
            return false;
    return queue_map_add_queue(&replay->queue_map, 0, &queue, error) == 0 &&
           (!(request->verdicts || request->audit) || open_events(replay, error));
}

static bool start_engine(struct replay *replay, struct error *error) {
    if (map_queue(replay, error))
        replay->engine = engine_start(&replay->device, replay->request->spec->program,
                                      &replay->queue_map, error);
    return replay->engine;
}

// The failed workers may have touched the rings, so those are made anew.
static bool fall_back(struct replay *replay, struct error *error) {
    if (!device_fall_back(replay->request->device, &replay->device, error))
        return false;
    log_warning("%s", replay->device.why.text);
    tap_reader_close(&replay->events);
    queue_map_free(&replay->queue_map);
    return start_engine(replay, error);
}

// The outputs are created last, so that a replay that cannot start leaves earlier ones alone.
static bool start(struct replay *replay, struct error *error) {
    const struct replay_request *request = replay->request;
    struct capture_reader *reader = &replay->source.reader;
    if (!capture_open(reader, request->capture, &replay->source.cancel, error) ||
        !capture_begin(reader, error) || !device_choose(request->device, &replay->device, error) ||
        !(start_engine(replay, error) || fall_back(replay, error)))
        return false;
    if ((request->out && !capture_create(&replay->writer, request->out, error)) ||
        (request->verdicts && !output_open(&replay->verdicts, request->verdicts, error)) ||
        (request->audit && !open_audit(replay, error)) ||
        !replayed_tensors_open(&replay->tensors, replay->engine, request->tensors, error))
        return false;
    replay->writer.microseconds = reader->microseconds && !request->spec->schedule_count;
    replay->writer.empty_link_type = reader->link_type;
    bool verdicts_on_terminal = replay->verdicts.file && isatty(fileno(replay->verdicts.file));
    if (isatty(STDERR_FILENO) && !verdicts_on_terminal)
        replay->next_progress_ns = monotonic_ns() + 500 * NS_PER_MS;
    return file_source_start(&replay->source, error);
}

static void show_progress(struct replay *replay) {
    if (!replay->next_progress_ns || monotonic_ns() < replay->next_progress_ns)
        return;
    u64 packets = 0;
    for (u32 verdict = 1; verdict < VERDICT_END; verdict++)
        packets += engine_count_of(replay->engine, COUNTER_VERDICTS + verdict - 1);
    double done = input_progress(replay->source.reader.input);
    fprintf(stderr, "\r%llu packets", packets);
    if (done >= 0)
        fprintf(stderr, ", %.0f%%", 100 * done);
    replay->next_progress_ns = monotonic_ns() + 200 * NS_PER_MS;
    replay->progress_shown = true;
}

static bool take_results(struct replay *replay, struct error *error) {
    const struct replay_request *request = replay->request;
    for (struct backoff backoff = {0}; engine_check(replay->engine, error);) {
        if (replay->source.ended)
            engine_drain(replay->engine);
        bool last_look = engine_drained(replay->engine);
        int taken = file_sink_take(&replay->end, request->out ? &replay->writer : NULL, error);
        int blocks = taken < 0 ? -1 : replayed_tensors_take(&replay->tensors, error);
        if (blocks < 0)
            return false;
        taken += blocks;
        taken += (int)tap_read(&replay->events, ~0U, print_event, replay);
        if ((request->verdicts && !output_check(&replay->verdicts, error)) ||
            (request->audit && !output_check(&replay->audit_log, error)))
            return false;
        if (!taken && last_look)
            return true;
        // Whoever reads a pipe gets each result as soon as the input pauses.
        if (!taken &&
            !(output_flush(&replay->writer.output, error) &&
              output_flush(&replay->verdicts, error) && output_flush(&replay->audit_log, error)))
            return false;
        show_progress(replay);
        backoff_after(&backoff, taken);
    }
    return false;
}

int replay_run(const struct replay_request *request) {
    struct replay *replay = allocate(1, sizeof *replay);
    struct error error;
    struct error later_error;
    replay->request = request;
    bool ok = start(replay, &error) && take_results(replay, &error);
    file_source_stop(&replay->source);
    if (replay->progress_shown)
        fputs("\r\033[K", stderr);
    ok &= capture_finish(&replay->writer, ok ? &error : &later_error);
    ok &= output_close(&replay->verdicts, ok ? &error : &later_error);
    audit_finish(replay->audit);
    ok &= output_close(&replay->audit_log, ok ? &error : &later_error);
    ok &= replayed_tensors_close(&replay->tensors, ok ? &error : &later_error);
    if (ok) {
        snapshot_print_summary(request->spec, replay->engine, NULL);
        ok = !replay->source.failed;
        error = replay->source.failure;
    }
    engine_free(replay->engine);
    capture_close(&replay->source.reader);
    tap_reader_close(&replay->events);
    queue_map_free(&replay->queue_map);
    free(replay);
    return ok ? EXIT_OK : report(&error, EXIT_RUNTIME);
}
