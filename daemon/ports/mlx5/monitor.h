// The one thread of a ConnectX port. It recovers failed queues, and mostly sleeps, unless it must
// also ring the doorbells for a GPU that cannot.
#pragma once

#include <stdatomic.h>

#include "daemon/base/threads.h"
#include "lib/mlx5/work_queues.h"

struct monitor {
    const char *port_name;
    const struct nic *nic;
    u32 count;
    const struct queue_pair *pairs;
    struct mlx5_link *links;
    bool proxies;

    atomic_bool failed;
    struct error failure; // written before `failed`

    struct thread thread;
    atomic_bool stop;
    u64 *last_rung;
    u64 next_log_ns;
};

bool monitor_start(struct monitor *monitor, struct error *error);
void monitor_stop(struct monitor *monitor);
