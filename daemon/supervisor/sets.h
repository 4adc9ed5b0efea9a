// The daemon's sets, which outlast its programs and its engines: their expiry and their saving.
#pragma once

#include <systemd/sd-event.h>

#include "daemon/config/spec.h"
#include "daemon/sets/file.h"

// It stays after a reload has taken it out of the spec, as its file does.
struct kept_set {
    struct kept_set *next;
    const char *name;
    struct set set;
    struct set_file file;
    bool is_read; // to the file's end, once no other daemon could write it
    u64 changes[SET_CHANGE_COUNT], expired;
};

struct sets {
    const char *state_dir;
    struct kept_set *first;

    // While the event loop runs.
    struct daemon *daemon;
    sd_event_source *timer;
    u64 updated_ns; // when the engine last got the changes
    struct set_client *clients;
};

// Gives the spec's program its sets, and reads the files of those that are new. A call without
// `is_final` reads ahead while another daemon still runs, and leaves little for the final one.
bool sets_attach(struct sets *sets, struct spec *spec, bool is_final, struct error *error);

// NULL unless a spec with that set has been attached.
struct kept_set *sets_find(const struct sets *sets, const struct set_spec *declared);

bool sets_start(struct sets *sets, struct daemon *daemon, struct error *error);
// Once the engine has stopped: saves what is unsaved, and answers all clients.
void sets_stop(struct sets *sets);
// No worker may be running.
void sets_free(struct sets *sets);

// Has the changes saved and the next expiry looked at, as soon as the event loop gets to it.
void sets_wake(struct sets *sets);

// Fails, with the cause, while a set cannot be saved.
bool sets_are_saved(const struct sets *sets, struct error *error);

void sets_report(const struct sets *sets, const struct spec *spec, struct vector *samples);
