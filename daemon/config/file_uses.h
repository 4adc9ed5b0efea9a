// Records the files that a spec names, so that no output overwrites another of them.
#pragma once

#include "daemon/config/reader.h"

enum file_access {
    FILE_READ,
    FILE_WRITTEN,
    FILE_ROTATED, // written, after what was there is moved aside
};

struct file_use {
    const char *path, *role;
    enum file_access access;
    const struct file_use *earlier;
};

// Both record a file with its `role`, such as "the audit log". They fail if the file is already
// recorded and one of the two uses writes to it.
void reader_use_file(struct reader *reader, struct place place, const char *path, const char *role,
                     enum file_access access);
// For a file that goes into the program: the spec itself, a list or a page.
void reader_use_source(struct reader *reader, struct place place, const char *path,
                       const char *role);

// Fails if writing to `path` would destroy one of `uses`.
bool file_uses_allow_writing(const struct file_use *uses, const char *path, struct error *error);
