#include "tests/mlx5/model/capture.h"

#include "tests/mlx5/model/timing.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC_MICROSECONDS 0xa1b2c3d4
#define MAGIC_NANOSECONDS 0xa1b23c4d

enum { LINK_ETHERNET = 1 };

struct file_header {
    uint32_t magic;
    uint16_t major, minor;
    uint32_t zone, accuracy, snap_length, link_type;
};

struct frame_header {
    uint32_t seconds, fraction, captured, original;
};

void capture_open(struct capture *capture, const char *path, long long laps) {
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) != 0)
        fatal("cannot read %s: %m", path);
    const struct file_header *header = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (header == MAP_FAILED || (size_t)status.st_size < sizeof *header ||
        (header->magic != MAGIC_MICROSECONDS && header->magic != MAGIC_NANOSECONDS) ||
        header->link_type != LINK_ETHERNET)
        fatal("%s is not a little-endian pcap file of Ethernet frames", path);
    *capture =
        (struct capture){path, (const uint8_t *)header, status.st_size, sizeof *header, laps};
}

const uint8_t *capture_next(struct capture *capture, uint32_t *length) {
    if (capture->offset == capture->size && --capture->laps_left > 0)
        capture->offset = sizeof(struct file_header);
    size_t left = capture->size - capture->offset;
    if (left == 0)
        return NULL;
    struct frame_header header = {0};
    memcpy(&header, capture->bytes + capture->offset, smaller(sizeof header, left));
    if (sizeof header + header.captured > left)
        fatal("%s ends in the middle of a frame", capture->path);
    *length = header.captured;
    capture->offset += sizeof header + header.captured;
    return capture->bytes + capture->offset - header.captured;
}

FILE *capture_create(const char *path) {
    const struct file_header header = {MAGIC_NANOSECONDS, 2, 4, 0, 0, UINT16_MAX, LINK_ETHERNET};
    FILE *file = fopen(path, "we");
    if (!file || fwrite(&header, sizeof header, 1, file) != 1 || fflush(file) != 0)
        fatal("cannot write %s: %m", path);
    return file;
}

void capture_write(FILE *file, const uint8_t *bytes, uint32_t length) {
    uint64_t now = clock_ns(CLOCK_REALTIME);
    struct frame_header header = {now / NS_PER_SECOND, now % NS_PER_SECOND, length, length};
    if (fwrite(&header, sizeof header, 1, file) != 1 || fwrite(bytes, length, 1, file) != 1)
        fatal("cannot write a sent frame: %m");
}
