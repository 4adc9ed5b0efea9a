#include "daemon/observe/disk.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"

static void give_up_ring(struct disk *disk, int cause) {
    log_info("io_uring is not available (%s), so files are written with pwrite", strerror(cause));
    disk_close(disk);
}

void disk_open(struct disk *disk) {
    int status = io_uring_queue_init(1, &disk->ring, 0);
    disk->has_ring = status == 0;
    if (status < 0)
        give_up_ring(disk, -status);
}

void disk_close(struct disk *disk) {
    if (disk->has_ring)
        io_uring_queue_exit(&disk->ring);
    disk->has_ring = false;
}

// Returns the bytes written, or a negated errno. A sandbox may allow a ring but not its use.
static ssize_t write_some(struct disk *disk, int fd, const u8 *bytes, size_t length, u64 offset) {
    if (disk->has_ring) {
        struct io_uring_cqe *completion;
        io_uring_prep_write(io_uring_get_sqe(&disk->ring), fd, bytes, length, offset);
        int status = io_uring_submit(&disk->ring);
        if (status >= 0)
            while ((status = io_uring_wait_cqe(&disk->ring, &completion)) == -EINTR) {
            }
        if (status >= 0) {
            ssize_t result = completion->res;
            io_uring_cqe_seen(&disk->ring, completion);
            return result;
        }
        give_up_ring(disk, -status);
    }
    ssize_t written = pwrite(fd, bytes, length, (off_t)offset);
    return written < 0 ? -errno : written;
}

size_t disk_write(struct disk *disk, int fd, const u8 *bytes, size_t length, u64 offset) {
    size_t done = 0;
    while (done < length) {
        ssize_t written = write_some(disk, fd, bytes + done, length - done, offset + done);
        if (written <= 0 && written != -EINTR) {
            errno = written ? (int)-written : ENOSPC;
            break;
        }
        done += written > 0 ? (size_t)written : 0;
    }
    return done;
}
