// A file of whole items after a header, which is rotated when it is big or old enough.
#pragma once

#include <liburing.h>

#include "daemon/config/taps.h"

struct item {
    u32 bytes;
    u32 records; // how many it counts as in struct tap_stats
};

struct rotating_file {
    struct spool_spec spec; // with its own copy of the path
    struct vector header;
    struct io_uring ring;
    bool has_ring; // or else io_uring is forbidden, and pwrite is used
    int fd;        // -1 while a full disk keeps a new file from starting
    u64 bytes;
    u64 first_item_ns;
};

// An earlier file is rotated, never overwritten. A full disk is no error. Close it either way.
bool rotating_file_open(struct rotating_file *file, const struct spool_spec *spec,
                        const struct vector *header, struct error *error);
void rotating_file_close(struct rotating_file *file);

// Returns how many items it wrote. If that is not all, errno has the cause.
size_t rotating_file_write(struct rotating_file *file, const u8 *bytes, const struct item *items,
                           size_t count);

void rotating_file_check_age(struct rotating_file *file);
