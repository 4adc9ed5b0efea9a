// The thread that takes what the `capture` stages copied, and hands it to their files.
#pragma once

#include "daemon/base/threads.h"
#include "daemon/config/spec.h"
#include "daemon/observe/reader.h"
#include "daemon/observe/spool.h"

// A zeroed struct is closed.
struct recorder {
    struct thread thread;
    atomic_bool stopping;
    struct tap_reader *reader;
    struct spool *files[MAX_CAPTURE_FILES];
    struct vector header, blocks;
};

bool recorder_start(struct recorder *recorder, const struct spec *spec, struct tap_reader *reader,
                    struct tap_stats *stats, struct error *error);

// Empties the rings, once the workers have ended.
void recorder_stop(struct recorder *recorder);

// Waits until the files are written.
void recorder_close(struct recorder *recorder);
