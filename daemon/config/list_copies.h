// Copies of the lists that a daemon last loaded, so that a broken download can neither keep the
// next one from starting nor empty its filters.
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

// Notes that the reader has failed in this list, so that the next reading takes its copy, if any.
void list_copy_blame(struct reader *reader, const char *path);

// The same for each list that has shrunk since its copy was made, as a reload would refuse it. Logs
// each, and returns whether there is one.
bool list_copies_blame_shrunk(struct list_copies *copies, const struct spec *spec);

// Logs why a list's copy is about to be read.
void list_copy_announce(const struct error *cause);

// Copies the spec's lists, and removes the copies of others. A failure is only logged.
void list_copies_save(const struct spec *spec, const char *directory);

// Fails, with the list's name, if the spec has a copy in place of a list.
bool lists_are_current(const struct spec *spec, struct error *error);
