// A value to match: one value, a list, or {file: PATH} with one value a line.
#pragma once

#include "daemon/config/reader.h"

// Takes one scalar, or calls reader_fail. A node from a list file is valid only during the call. If
// its line holds no entry or several, the function sets the reader's `values_in_line`.
typedef void value_taker(struct reader *reader, const struct node *value, void *context);

enum value_kind {
    VALUES_PLAIN,
    VALUES_HOSTS,
    VALUES_LITERALS, // may hold any character, so only a line that starts with '#' is a comment
};

struct list_file;

struct value_syntax {
    enum value_kind kind;
    value_taker *take;
    // Optional: called after the last value of each list file.
    void (*end_file)(struct reader *reader, const struct list_file *file, void *context);
};

// Both hand every value to `take`, warn if there is none, and return a summary for the plan.
const char *read_values(struct reader *reader, const struct node *node, const char *what,
                        value_taker *take, void *context);
const char *read_values_as(struct reader *reader, const struct node *node, const char *what,
                           const struct value_syntax *syntax, void *context);
