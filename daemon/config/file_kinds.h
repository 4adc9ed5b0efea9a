// Tells what a file that is no list seems to be, and what to do about it.
#pragma once

#include "daemon/config/values.h"

struct file_kind {
    const char *advice; // NULL if the file may be a list
    u32 line;           // that shows it
    bool is_page;       // it is HTML or XML
};

// Judges the whole file. A NUL must follow the text.
struct file_kind file_kind_of(const char *text, size_t length, enum value_kind kind);

// Judges by one line, or one field of a CSV file, that has been refused. Returns NULL if that tells
// nothing about the file.
const char *advice_on_line(const char *line, enum value_kind kind, bool is_field);
