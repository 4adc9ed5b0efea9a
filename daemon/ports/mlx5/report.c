// What an mlx5 port adds to the statistics.
#include "daemon/ports/mlx5/port.h"

void mlx5_update_out_of_buffer(struct mlx5_port *self) {
    u32 count;
    if (!nic_read_out_of_buffer(&self->nic, &count))
        return;
    self->losses.out_of_buffer += count - self->out_of_buffer_read;
    self->out_of_buffer_read = count;
}

struct mlx5_losses mlx5_losses_of(const struct port *port) {
    struct mlx5_port *self = port->state;
    mlx5_update_out_of_buffer(self);
    struct mlx5_losses losses = self->losses;
    for (u32 i = 0; self->links && i < self->pair_count; i++) {
        const struct mlx5_link *link = &self->links[i];
        losses.receive_failed += sys_load_u64(&link->receive.lost);
        losses.send_failed += sys_load_u64(&link->send.lost);
        losses.restarts += sys_load(&link->receive.by_host) / RECOVERY_STEPS +
                           sys_load(&link->send.by_host) / RECOVERY_STEPS;
    }
    return losses;
}

struct port_bypass mlx5_report(const struct port *port, struct vector *samples) {
    static const struct metric recoveries = {"port_queue_recoveries_total",
                                             "Times that a failed queue was restarted.",
                                             "ports/*/queue_recoveries",
                                             {"port"}};
    static const struct metric proxy = {"port_doorbell_proxy",
                                        "1 where a CPU thread rings the doorbell for the workers.",
                                        "ports/*/doorbell_proxy",
                                        {"port"},
                                        .gauge = true};
    struct mlx5_port *self = port->state;
    struct mlx5_losses losses = mlx5_losses_of(port);
    if (self->nic.counter.handle)
        port_report_loss(port, "no_buffer", losses.out_of_buffer, samples);
    port_report_loss(port, "receive_failed", losses.receive_failed, samples);
    port_report_loss(port, "send_failed", losses.send_failed, samples);
    const char *name = port->config->name;
    struct sample own[] = {{&recoveries, {name}, losses.restarts},
                           {&proxy, {name}, !self->doorbell}};
    vector_append(samples, own, sizeof own);
    port_report_gpu_memory(port, mlx5_uses_gpu_memory(port), samples);
    return (struct port_bypass){0};
}
