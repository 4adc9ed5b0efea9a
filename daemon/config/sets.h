// The sets that a spec declares, and references to them.
#pragma once

#include "daemon/config/options.h"

enum set_type { SET_OF_ADDRESSES, SET_OF_HOSTS };
extern const char *const set_type_names[];

struct set_spec {
    const char *name;
    struct place place;
    enum set_type type;
    u32 max_entries;
    bool is_used;
};

struct spec;

extern const struct config_option set_options[], set_reference_options[];

// A set's name is also that of its file.
#define SET_NAME_PATTERN "^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$"

// Reads the top-level `sets` into a struct spec.
void read_sets(const struct option_value *value);

// Reads {set: NAME}, and returns the set's bit, or 0 after an error. `spec` is NULL for a trace.
u32 read_set_reference(struct reader *reader, struct spec *spec, const struct node *reference,
                       enum set_type type);

// Returns -1, with an error that lists the sets, if there is none of that name.
int spec_find_set(const struct spec *spec, const char *name, struct error *error);

// After the pipelines have been read.
void warn_of_unused_sets(struct reader *reader, const struct spec *spec);
