// Packet buffers that the NIC holds, indexed by address to find those it holds twice.
#pragma once

#include "tests/mlx5/model/memory.h"

#include <sys/queue.h>

#pragma GCC visibility push(hidden)

enum purpose { TO_RECEIVE, TO_SEND };

struct buffer {
    struct place place;
    uint32_t length;
    struct region *mr; // NULL unless held
    const struct object *queue;
    LIST_ENTRY(buffer) link;
};

// Checks a 16-byte data segment and takes hold of what it points to.
void buffer_hold(struct buffer *buffer, enum purpose purpose, const uint8_t *segment,
                 const struct object *queue, const struct object *pd);

// Does nothing to a buffer that is not held.
void buffer_release(struct buffer *buffer);

#pragma GCC visibility pop
