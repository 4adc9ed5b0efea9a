// Writes through io_uring, or with pwrite where that is forbidden. One thread uses it at a time.
#pragma once

#include <liburing.h>

#include "gpuwire/device/types.h"

struct disk {
    struct io_uring ring;
    bool has_ring;
};

void disk_open(struct disk *disk);
void disk_close(struct disk *disk);

// Returns how many bytes it wrote. If that is not all, errno has the cause.
size_t disk_write(struct disk *disk, int fd, const u8 *bytes, size_t length, u64 offset);
