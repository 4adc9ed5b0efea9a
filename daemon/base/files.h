#pragma once

#include "daemon/base/memory.h"
#include "lib/short_names.h"

// Appends the file and then a NUL, which `length` does not count. Sets errno on failure.
bool file_read_all(const char *path, struct vector *contents);
// The same from a descriptor, up to its end.
bool file_read_rest(int fd, struct vector *contents);

// Sets errno on failure.
bool file_write_all(int fd, const struct vector *contents);

// Whether writing to one path would clobber the other, which need not exist yet.
bool files_are_same(const char *a, const char *b);

// Identifies a file and its contents at one moment. All zero if the file cannot be examined.
struct file_version {
    u64 device, inode;
    u64 created_ns; // since inode numbers are reused; 0 if the file system has none
    u64 bytes, written_ns;
};

struct file_version file_version_at(const char *path);
struct file_version file_version_of(int fd);

// Whether the file was modified in place. A file that was replaced by another does not count.
bool file_was_written(const struct file_version *before, const struct file_version *after);
