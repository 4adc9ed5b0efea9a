// The files that a spec names, so that nothing is written over one that is needed.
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

// Each notes a file under `role`, such as "the audit log". It fails if that is already noted, and
// either use writes it.
void reader_use_file(struct reader *reader, struct place place, const char *path, const char *role,
                     enum file_access access);
// For a file that goes into the program: the spec itself, a list or a page.
void reader_use_source(struct reader *reader, struct place place, const char *path,
                       const char *role);

// Fails if writing to `path` would destroy one of `uses`.
bool file_uses_allow_writing(const struct file_use *uses, const char *path, struct error *error);
