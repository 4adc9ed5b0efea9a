// Classic little-endian pcap files of Ethernet frames.
#pragma once

#include "tests/mlx5/model/model.h"

#pragma GCC visibility push(hidden)

struct capture {
    const char *path;
    const uint8_t *bytes;
    size_t size, offset;
    long long laps_left;
};

void capture_open(struct capture *capture, const char *path, long long laps);

// NULL after the last frame of the last lap.
const uint8_t *capture_next(struct capture *capture, uint32_t *length);

FILE *capture_create(const char *path);

// Stamps the frame with the time now.
void capture_write(FILE *file, const uint8_t *bytes, uint32_t length);

#pragma GCC visibility pop
