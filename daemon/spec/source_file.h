// Reads a spec or a list file, and refuses what could hold up the start or exhaust the memory.
#pragma once

#include "daemon/base/memory.h"

// Each appends the file and then a NUL, which `length` does not count. The error is just the cause.

// A spec may also come from a pipe, if that ends soon.
bool spec_file_read(const char *path, struct vector *contents, struct error *error);

// What a spec's lists have used of their limits. Aliases can name one file very many times.
struct list_usage {
    size_t files, bytes;
};

bool list_file_read(const char *path, struct list_usage *usage, struct vector *contents,
                    struct error *error);
