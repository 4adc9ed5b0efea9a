// The benchmark's other source: ConnectX queues, whose NIC side is played by blocks of a second
// kernel, or by CPU threads where the queues are in host memory.
#pragma once

#include "lib/mlx5/memory.h"
#include "tools/bench/load.h"

struct played_nic {
    struct load *load; // its traffic, and where the totals go
    struct queue_map queue_map;
    struct queue_memory queues;
    struct queue_memory frames; // on the GPU, a copy of the traffic; and the players' own tables
    struct nic_play *plays;
};

// `gpu` is NULL for host memory. Call played_nic_free even after a failure.
bool played_nic_create(struct played_nic *nic, struct load *load, const struct device *gpu,
                       struct error *error);
void played_nic_free(struct played_nic *nic);

bool played_nic_run(struct played_nic *nic, struct trial *trial, struct error *error);
