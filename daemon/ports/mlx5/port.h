// The state of an mlx5 port, and the parts of its driver.
#pragma once

#include "daemon/ports/interface.h"
#include "daemon/ports/mlx5/monitor.h"
#include "daemon/ports/mlx5/options.h"
#include "daemon/ports/mlx5/steering.h"

struct mlx5_losses {
    u64 out_of_buffer, receive_failed, send_failed, restarts;
};

struct mlx5_port {
    struct interface interface;
    struct nic nic;
    // Only the first port's is used, so that all mlx5 ports forward to each other without a copy.
    struct queue_memory memory;
    u64 *doorbell; // the address for workers, or NULL if the monitor rings it for them
    bool doorbell_on_gpu;
    u32 pair_count; // the port's queues, and then the send-only queues of schedules
    struct queue_pair *pairs;
    struct mlx5_link *links;
    struct receive_targets targets;
    const struct resource *before_rules; // the mark for nic_release_to, or NULL without rules
    struct monitor monitor;
    u32 out_of_buffer_read;
    struct mlx5_losses losses; // counted by the NIC, or by queues that a failover closed
};

// See struct driver.
void mlx5_diagnose(const struct port_spec *port, const struct port_needs *needs,
                   struct findings *out);
bool mlx5_prepare(struct port *port, struct error *error);
bool mlx5_open(struct ports *ports, struct error *error);
struct port_bypass mlx5_report(const struct port *port, struct vector *samples);

// Gives the workers a new reference point for converting a free-running NIC clock to real time.
bool mlx5_publish_clock(const struct port *port, struct error *error);

// Call it often enough that the NIC's 32-bit counter cannot wrap unseen.
void mlx5_update_out_of_buffer(struct mlx5_port *self);
struct mlx5_losses mlx5_losses_of(const struct port *port);
