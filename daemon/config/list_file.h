// {file: PATH} and its options, and the reading of that file's lines.
#pragma once

#include "daemon/config/csv.h"
#include "daemon/config/options.h"

struct list_file {
    const struct node *name; // the value of `file`
    const char *path;
    bool skips_bad_lines;
    bool subdomains;
    u32 column; // from 1, or 0 if the file is not CSV
    enum csv_header header;
    u64 min_entries;

    // What list_file_take found.
    u64 entries;
    const char *heading; // of the column, in quotes; NULL if there is none
};

extern const struct config_option list_file_options[];

// Reads the options of a {file: PATH} reference.
struct list_file list_file_of(struct reader *reader, const struct node *reference,
                              enum value_kind kind);

// Reads the file, and passes each of its values to `syntax->take`.
void list_file_take(struct reader *reader, struct list_file *file,
                    const struct value_syntax *syntax, void *context);

// The reference, if a key's value is one list file and nothing else, or NULL.
const struct node *list_file_alone(const struct node *value);

// Orders references. References with the same path and options are equal.
int list_file_compare(const struct node *a, const struct node *b);
