// Copies of the lists that a daemon last loaded, so that a broken download cannot keep the next one
// from starting.
#pragma once

#include "daemon/config/spec.h"

// What one start knows about its lists.
struct list_copies {
    const char *directory; // the copies are in a folder within it
    struct arena arena;
    struct vector replaced; // of const char *: the lists whose copy is read in their place
    bool worth_retrying;    // the last reading failed in a list that is now among them
};

// The copy to read in place of the list at `path`, or NULL. `reader->copies` may be NULL.
const char *list_copy_to_read(struct reader *reader, const char *path);

// Whether this is a start, the list has a copy, and a reload has refused the file as it now is.
bool list_was_refused(struct reader *reader, const char *path);

// Notes that the reader has failed in this list, so that the next reading takes its copy, if any.
void list_copy_blame(struct reader *reader, const char *path);

// Copies the spec's lists, and removes the copies of others. A failure is only logged.
void list_copies_save(const struct spec *spec, const char *directory);

// Notes the lists of `next` that have shrunk, so that a start refuses them as the reload has. A
// failure is only logged.
void list_copies_refuse_shrunk(const struct spec *running, const struct spec *next,
                               const char *directory);

// Fails, with the list's name, if the spec has a copy in place of a list.
bool lists_are_current(const struct spec *spec, struct error *error);
