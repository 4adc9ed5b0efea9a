// How long each list file of a spec is: too long for the limits, or too short after a failed
// download.
#pragma once

#include "daemon/config/spec.h"

struct list_size {
    const char *name; // the path as the spec writes it, fit for a metric's label
    const char *path;
    struct place place;
    struct file_version version; // when it was read
    u64 entries;
    bool is_copy; // see list_copies.h
};

// Fails if the sizes of the pipelines' list files already show that they are over the limits, so
// that no time is spent compiling them. Any other error is left to the compiler.
void list_limits_check(struct reader *reader, const struct node *pipelines);

// Moves the reader's sizes into the spec, and merges those of a file that was read more than once.
void list_sizes_collect(struct reader *reader, struct spec *spec);

// Fails if a list has been written to since it was read. A download may be between two writes, so
// for a list that is very new this waits a moment.
bool lists_are_settled(const struct spec *spec, struct error *error);

// Fails if the list was long, and has lost more than half of its entries.
bool list_has_not_shrunk(const struct list_size *list, u64 old_entries, struct error *error);

// Fails for the first list that has shrunk in that way.
bool lists_have_not_shrunk(const struct spec *running, const struct spec *next,
                           struct error *error);

// Appends a gauge for each list.
void list_sizes_report(const struct spec *spec, struct vector *samples);
