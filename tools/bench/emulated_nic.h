// ConnectX queues with an emulated NIC, which is the blocks of a second kernel, or CPU threads if
// the queues are in host memory.
#pragma once

#include "lib/mlx5/memory.h"
#include "tools/bench/load.h"

struct emulated_nic {
    struct load *load; // its traffic, and where the totals go
    struct queue_map queue_map;
    struct queue_memory queues;
    struct queue_memory frames; // the emulators' copy of the traffic, and their tables
    struct nic_job *jobs;
};

// `gpu` is NULL for host memory. Call emulated_nic_free even after a failure.
bool emulated_nic_create(struct emulated_nic *nic, struct load *load, const struct device *gpu,
                         struct error *error);
void emulated_nic_free(struct emulated_nic *nic);

bool emulated_nic_run(struct emulated_nic *nic, struct trial *trial, struct error *error);
