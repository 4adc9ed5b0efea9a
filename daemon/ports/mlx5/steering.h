// Receive-side scaling, and the flow rules that lead to it.
#pragma once

#include "daemon/ports/flow_rules.h"
#include "lib/mlx5/work_queues.h"

// A TIR hashes one pair of network and transport protocol, so each pair has its own.
enum spread { SPREAD_TCP, SPREAD_UDP, SPREAD_ADDRESSES, SPREAD_COUNT };

struct receive_targets {
    struct object spread[2][SPREAD_COUNT]; // for IPv4, then IPv6
    struct object first_queue;             // for what is not IP
};

bool receive_targets_create(struct receive_targets *targets, struct nic *nic,
                            const struct queue_pair *pairs, u32 count, struct error *error);

// Whatever no rule takes goes on to the kernel's own queues.
bool steering_install(struct nic *nic, const struct receive_targets *targets,
                      const struct vector *rules, struct error *error);
