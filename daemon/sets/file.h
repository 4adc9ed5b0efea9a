// A set's file: a log of its changes, in the format of format.h.
//
// The file is only ever appended to, or replaced by a rename. So a crash can leave nothing worse
// than a broken last block, whose change nobody has been told is saved. A thread does the writing,
// so that a slow disk holds up neither the next change nor the supervisor.
#pragma once

#include <stdatomic.h>

#include "daemon/base/files.h"
#include "daemon/sets/set.h"
#include "lib/threads.h"

struct set_file {
    struct arena arena;
    const char *state_dir, *folder, *path, *new_path, *damaged_path;

    // What the set has been read from.
    struct file_version version;
    size_t sound_bytes;   // up to the end of the last sound block
    size_t damaged_bytes; // among those
    size_t record_count;

    struct set_writer pending;
    bool must_replace; // the file is missing, damaged or behind, so appending would not do
    bool is_damaged;

    // Saves are numbered from 1. If the last one to finish has failed, `error` says why.
    u64 started, finished;
    bool has_failed;
    u64 retry_ns;
    struct error error;

    struct {
        struct thread thread;
        struct set_writer contents;
        bool replaces, succeeded;
        struct error error;
        atomic_bool done;
    } save;
};

void set_file_init(struct set_file *file, const char *state_dir, const char *name,
                   enum set_type type);
// Only after set_file_flush, if anything has been saved.
void set_file_free(struct set_file *file);

// Applies what the file has gained since the last call. It empties the set if the file has been
// replaced meanwhile. Until `is_final`, another daemon may still be writing.
bool set_file_read(struct set_file *file, struct set *set, bool is_final, struct error *error);

// The number of the save after which all changes so far are in the file.
u64 set_file_awaited(const struct set_file *file);

// Finishes a save that is done, and starts the next. Returns whether one is running. With
// `may_compact`, a file that is mostly outdated records is replaced.
bool set_file_step(struct set_file *file, const struct set *set, bool may_compact);

// Waits until all changes are saved, or until that has failed.
void set_file_flush(struct set_file *file, const struct set *set);
