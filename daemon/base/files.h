#pragma once

#include "daemon/base/memory.h"

// Appends the file and then a NUL, which `length` does not count. Sets errno on failure.
bool file_read_all(const char *path, struct vector *contents);

// Whether writing to one path would clobber the other, which need not exist yet.
bool files_are_same(const char *a, const char *b);
