// Recognises files that were given as a list by mistake, and advises on what to do.
#pragma once

#include "daemon/config/values.h"

struct file_kind {
    const char *advice; // NULL if the file may be a list
    u32 line;           // the line that gave the file away
    bool is_page;       // it is HTML or XML
};

// Judges the whole file. A NUL must follow the text.
struct file_kind file_kind_of(const char *text, size_t length, enum value_kind kind);

// Judges by one line, or one field of a CSV file, that has been refused. Returns NULL if the line
// suggests no advice.
const char *advice_on_line(const char *line, enum value_kind kind, bool is_field);
