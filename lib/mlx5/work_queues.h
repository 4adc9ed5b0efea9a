// The firmware's side of a worker's queue: an RQ and an SQ, each with its CQ.
#pragma once

#include "lib/mlx5/nic.h"

struct work_queue {
    struct object object;
    bool sends;
};

struct queue_pair {
    struct work_queue rq, sq;
    u32 *proxy_record; // the SQ's doorbell record where a CPU thread writes it, or NULL
};

struct queue_placement {
    struct queue_memory *memory;
    int dmabuf;
    bool only_sends;
    struct queue_areas areas;
    struct region proxy_page; // host memory for `proxy_record`; cleared without a proxy
};

// Leaves both queues ready, and with nothing posted.
bool queue_pair_create(struct queue_pair *pair, struct nic *nic,
                       const struct queue_placement *placement, struct error *error);

bool work_queue_move(const struct work_queue *queue, const struct nic *nic, enum queue_state from,
                     enum queue_state to, struct error *error);
