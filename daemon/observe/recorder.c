#include "daemon/observe/recorder.h"

#include "daemon/observe/port_pcapng.h"

static void take_frame(void *context, const struct tap_record *record) {
    struct recorder *recorder = context;
    recorder->blocks.length = 0;
    port_pcapng_add(&recorder->blocks, &recorder->header, record, NULL);
    spool_add(recorder->files[record->head->subject], recorder->blocks.data,
              recorder->blocks.length, 1);
}

static void *run_recorder(void *argument) {
    enum { PAUSE_US = 250 };
    struct recorder *recorder = argument;
    for (bool last = false; !last;) {
        last = recorder->stopping;
        if (!tap_read(recorder->reader, ~0U, take_frame, recorder))
            sleep_ns(PAUSE_US * NS_PER_US);
    }
    return NULL;
}

bool recorder_start(struct recorder *recorder, const struct spec *spec, struct tap_reader *reader,
                    struct tap_stats *stats, struct error *error) {
    recorder->reader = reader;
    recorder->header = port_pcapng_header(spec);
    for (u32 i = 0; i < spec->taps.capture_count; i++) {
        recorder->files[i] = spool_open(&spec->taps.captures[i], &recorder->header, stats, error);
        if (!recorder->files[i])
            return fail_within(error, "capture");
    }
    return thread_start(&recorder->thread, "gw-recorder", run_recorder, recorder, error);
}

void recorder_stop(struct recorder *recorder) {
    recorder->stopping = true;
    thread_join(&recorder->thread);
}

void recorder_close(struct recorder *recorder) {
    for (u32 i = 0; i < MAX_CAPTURE_FILES; i++)
        spool_close(recorder->files[i]);
    vector_free(&recorder->header);
    vector_free(&recorder->blocks);
}
