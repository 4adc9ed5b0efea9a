// A spec as a tree of text, and the state of reading it.
//
// Only the first error is kept, and later calls return harmless defaults, so a caller can make many
// calls and check `failed` once. A NULL node is an absent key.
#pragma once

#include "daemon/base/memory.h"
#include "daemon/base/words.h"
#include "daemon/config/source_file.h"

enum node_kind { NODE_EMPTY, NODE_SCALAR, NODE_LIST, NODE_MAP };

struct place {
    const char *file;
    u32 line, column;
};

struct node {
    enum node_kind kind;
    struct place place;
    const char *text; // of a scalar
    bool from_list_file;
    u32 count;
    const struct node **keys;  // of a map
    const struct node **items; // of a list, or a map's values
};

enum file_access {
    FILE_READ,
    FILE_COMPILED, // read into the program: the spec itself, a list or a page
    FILE_WRITTEN,
    FILE_ROTATED, // written, after what was there is moved aside
};

// The files that a spec names are recorded, so that no output overwrites another of them.
struct file_use {
    const char *path, *role;
    enum file_access access;
    const struct file_use *earlier;
};

struct reader {
    const char *path;
    struct arena *arena;
    struct vector warnings; // of const char *
    struct list_usage lists;
    struct list_copies *copies; // NULL unless a copy may replace a broken list
    struct list_keeper *keeper; // NULL unless the lists' entries are kept
    struct vector list_sizes;   // of struct list_size
    u32 values_in_line;         // entries in a list file's current line
    const struct file_use *sources, *inputs, *outputs;
    struct error error;
    bool failed;
    bool past_limit; // a limit was exceeded, which `on_bad_line: skip` does not excuse
};

// Returns false.
PRINTF_LIKE(3) bool reader_fail(struct reader *reader, struct place place, const char *format, ...);
PRINTF_LIKE(3) void reader_warn(struct reader *reader, struct place place, const char *format, ...);

// Fails with "KEY cannot be 'TEXT'" for a scalar node, followed by the format.
#define REFUSE_VALUE(reader, node, key, format, ...)                                             \
    reader_fail(reader, (node)->place, "%s cannot be %s" format, key, quoted((node)->text).text, \
                ##__VA_ARGS__)

// Parses YAML, with aliases and merge keys resolved.
const struct node *reader_parse(struct reader *reader, const char *text, size_t length);

const struct node *node_key(const struct node *map, const char *key);
const struct node *node_get(const struct node *map, const char *key);

// These take an absent or empty node for an empty map or list, and return the number of items.
// `what` names the node in errors.
u32 read_map(struct reader *reader, const struct node *node, const char *what);
u32 read_list(struct reader *reader, const struct node *node, const char *what);

// These return NULL for an absent node.
const char *read_text(struct reader *reader, const struct node *node, const char *what);
const char *read_name(struct reader *reader, const struct node *node, const char *what);
// Relative to the spec.
const char *read_path(struct reader *reader, const struct node *node, const char *what);

// Returns -1 for anything but a YAML 1.1 boolean.
int parse_bool(const char *text);

// Records a file with its `role`, such as "the audit log". Fails if the file is already recorded
// and one of the two uses writes to it.
void reader_use_file(struct reader *reader, struct place place, const char *path, const char *role,
                     enum file_access access);

// Records and reads a list or a page. The caller frees `contents`, after a failure too.
bool reader_load_file(struct reader *reader, struct place place, const char *path, const char *role,
                      struct vector *contents);

// Fails if writing to `path` would destroy one of `uses`.
bool file_uses_allow_writing(const struct file_use *uses, const char *path, struct error *error);
