// A set's values as people write them.
#pragma once

#include "daemon/sets/format.h"

// Writes the value's record, or for a range those of its prefixes. `from_file` admits what a list
// of addresses may hold too, such as 192.0.2.77/24.
bool set_value_parse(enum set_type type, const char *text, bool from_file, u64 expires_ms,
                     struct set_writer *writer, struct error *error);

struct set_value_text {
    char text[SET_KEY_BYTES + 2];
};

// A text that set_value_parse turns into the same key.
struct set_value_text set_value_print(enum set_type type, struct set_record record);
