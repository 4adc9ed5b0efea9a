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

// Reads the file of a {file: PATH} reference, and passes each of its values to `syntax->take`.
struct list_file list_file_take(struct reader *reader, const struct node *reference,
                                const struct value_syntax *syntax, void *context);

// The reference, if a key's value is one list file and nothing else, or NULL.
const struct node *list_file_alone(const struct node *value);

// Orders the nodes of references. References with the same path and options are equal.
int list_file_compare(const void *left, const void *right);

// What a file is that was given as a list by mistake.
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

// Cuts off blanks and comments in place. '#' starts a comment at the start or after a blank, and
// '!' or an "[Adblock" heading at the start. A verbatim line has only the first kind.
char *list_line_content(char *line, bool verbatim);
