// Reads a spec or a list file, and refuses what could hold up the start or exhaust the memory.
#pragma once

#include "daemon/base/files.h"

// Both readers append the file to `contents`, and then a NUL that the length does not count. Their
// error gives the cause without the path.

// A spec may also come from a pipe, if the writer closes it within a few seconds.
bool spec_file_read(const char *path, struct vector *contents, struct error *error);

// What a spec's lists have used of their limits. Aliases can name one file very many times.
struct list_usage {
    size_t files, bytes;
    struct file_version latest; // of the file that was read last
};

// Adds one file, and fails if that passes a limit.
bool list_usage_add(struct list_usage *usage, size_t bytes, struct error *error);

bool list_file_read(const char *path, struct list_usage *usage, struct vector *contents,
                    struct error *error);

#define CHANGED_WHILE_READ \
    "it changed while it was read; write it under another name, and then rename it"
