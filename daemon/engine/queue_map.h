// What ports hand to an engine: each worker's queues, and the host memory that they live in.
#pragma once

#include "daemon/base/memory.h"
#include "kernels/abi/worker_config.h"

struct queue_map {
    u32 worker_count;
    struct worker_config *configs;
    struct vector shared; // of struct region: all that workers may touch
    struct vector owned;  // of struct region: the shared regions that queue_map_free unmaps

    // A plain queue's host end changes the buffers in its send ring, so workers must read them
    // back.
    bool rewrites_sent;

    struct clock_link *clock; // NULL unless there are timed queues

    bool supervised;   // by a daemon, which may reload, or replace a GPU that fails
    bool repeatable;   // see struct worker_config
    u32 flow_capacity; // overrides the program's and the device's, unless it is 0
    u32 gbits;         // that the links can bring together, in a second

    // See mirror_file.h.
    bool mirrored;
    const char *state_dir;           // NULL for a mirror in anonymous memory
    const struct saved_flows *saved; // by an earlier run, for the start to restore; or NULL
    u32 port_ids[MAX_PORTS];

    // Does what only a CPU can for one worker's queues, such as wake-up calls; may be NULL. It must
    // not block, and returns whether there was work.
    bool (*serve)(void *context, u32 worker);
    void *serve_context;
};

void queue_map_init(struct queue_map *queue_map, u32 worker_count);
void queue_map_free(struct queue_map *queue_map);

// Maps cleared memory that workers may touch. Returns NULL on failure.
void *queue_map_map(struct queue_map *queue_map, size_t bytes, struct error *error);

// The same for a region that the caller has mapped.
void queue_map_own(struct queue_map *queue_map, struct region region);

// Lets workers touch the pages that hold [start, start + bytes), which someone else has mapped.
void queue_map_share(struct queue_map *queue_map, void *start, size_t bytes);

// Returns the queue's index within the worker, or -1.
int queue_map_add_queue(struct queue_map *queue_map, u32 worker, const struct gw_raw_queue *queue,
                        struct error *error);
