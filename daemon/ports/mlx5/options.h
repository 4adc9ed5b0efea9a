// What a spec asks of an mlx5 port, and what follows from that on a device.
#pragma once

#include "daemon/ports/driver.h"
#include "lib/mlx5/memory.h"

struct mlx5_options {
    u32 ring_size;
    bool host_memory;
    bool cpu_doorbell;
};

// See struct driver.
extern const struct config_option mlx5_keys[];
void mlx5_read(struct reader *reader, const struct node *node, const struct spec *spec,
               struct port_spec *port);
struct port_needs mlx5_needs(const struct port_spec *config, const struct device *device,
                             struct link_shape link);

bool mlx5_driven_by_gpu(const struct port *port);
bool mlx5_uses_gpu_memory(const struct port *port);
u32 mlx5_max_mtu(const struct port *port); // the highest that its buffers allow
u32 mlx5_queues_of(const struct port *port);
struct queue_shape mlx5_shape_of(const struct port *port);
