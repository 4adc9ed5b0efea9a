#pragma once

#include "daemon/base/memory.h"
#include "gpuwire/device/types.h"

// Appends the file and then a NUL, which `length` does not count. Sets errno on failure.
bool file_read_all(const char *path, struct vector *contents);

// Whether writing to one path would clobber the other, which need not exist yet.
bool files_are_same(const char *a, const char *b);

// Which file it is, and how it stood at one moment. All zero if that cannot be found out.
struct file_version {
    u64 device, inode;
    u64 created_ns; // since an inode's number is soon used again; 0 where it is not recorded
    u64 bytes, written_ns;
};

struct file_version file_version_at(const char *path);
struct file_version file_version_of(int fd);

// Whether it is the same file with other contents. One that was replaced by another is not.
bool file_was_written(const struct file_version *before, const struct file_version *after);
