// The xdp port: an AF_XDP socket on every receive queue of a Linux interface.
#include <bpf/libbpf.h>
#include <stdlib.h>
#include <xdp/libxdp.h>

#include "daemon/ports/xdp/port.h"

// A frame with two tags must fit in one chunk, behind the headroom that Linux keeps.
enum {
    SMALL_CHUNK = 2048,
    LARGE_CHUNK = 4096,
    CHUNK_OVERHEAD = XDP_PACKET_HEADROOM + ETHERNET_BYTES + 2 * VLAN_TAG_BYTES,
    MAX_MTU = LARGE_CHUNK - CHUNK_OVERHEAD,
};

static void xdp_read(struct reader *reader, const struct node *node, const struct spec *spec,
                     struct port_spec *port) {
    (void)spec;
    options_read(reader, node, "this port", xdp_driver.options, port, port);
    if (port->mtu > MAX_MTU)
        reader_fail(reader, node_get(node, "mtu")->place,
                    "mtu cannot be '%u' on an xdp port; allowed: up to %d", port->mtu, MAX_MTU);
}

// A queue has enough buffers to feed any one port while the send rings of all the others are full.
static u32 xdp_count_chunks(const struct ports *ports, struct port *port) {
    struct xdp_port *self = port->state;
    u32 send_slots = 0;
    for (u32 i = 0; i < ports->count; i++)
        send_slots += ports->all[i].send_slots;
    self->queue_chunks = max_u32(send_slots, XDP_RX_SLOTS);
    self->bounces_whole_frames =
        port->config->copies_from || port->config->responds || port->scheduled_slots;
    u32 bounce_chunks = self->bounces_whole_frames
                            ? XDP_TX_SLOTS + port->scheduled_slots
                            : XDP_TX_SLOTS * GENERATED_FRAME_BYTES / SMALL_CHUNK;
    return port->queues * (self->queue_chunks + bounce_chunks);
}

// Unless the spec fixes the MTU, the interface's may rise as far as any chunk allows.
static u32 max_mtu_of(const struct port_spec *port) {
    return port->mtu ? port->mtu : MAX_MTU;
}

static u32 chunk_bytes_for(const struct port_spec *port) {
    return max_mtu_of(port) + CHUNK_OVERHEAD <= SMALL_CHUNK ? SMALL_CHUNK : LARGE_CHUNK;
}

static struct port_needs xdp_needs(const struct port_spec *port, const struct device *device,
                                   struct link_shape link) {
    (void)device;
    u32 queues = port->queues ? port->queues : link.queues;
    size_t chunk_bytes = chunk_bytes_for(port);
    return (struct port_needs){.queues = queues,
                               .max_mtu = port->mtu ? 0 : MAX_MTU,
                               .buffer_bytes = chunk_bytes * XDP_RX_SLOTS * queues,
                               .pins_buffers = true,
                               .net_capabilities = true,
                               .loads_bpf = true};
}

static bool xdp_prepare(struct port *port, struct error *error) {
    const struct port_spec *config = port->config;
    struct xdp_port *self = port->state = allocate(1, sizeof *self);
    struct interface *interface = &self->interface;
    if (!interface_open(interface, config->interface, error))
        return false;
    if (has_xdp_program(interface->index))
        return fail(error,
                    "%s already has an XDP program; stop the process that owns it, such as another "
                    "gpuwire; if none does, run 'ip link set %s xdp off'",
                    interface->name, interface->name);
    if (!config->mtu && interface->mtu > MAX_MTU)
        return fail(error,
                    "%s has MTU %u, but an xdp port carries at most %d; set 'mtu' on the port, or "
                    "run 'ip link set %s mtu 1500', and lower it on the peers too",
                    interface->name, interface->mtu, MAX_MTU, interface->name);
    if (!interface_take_queues(interface, config->queues, error) ||
        !interface_bring_up(interface, config->mtu, error))
        return false;
    port->queues = interface->queues;
    port->send_queues = min_u32(port->queues, interface_count_queues(interface).send);
    port->mtu = interface->mtu;
    port->max_mtu = max_mtu_of(config);
    port->min_chunk_bytes = chunk_bytes_for(config);
    port->send_slots = XDP_TX_SLOTS;
    port_follow_interface(port, interface->index, interface->name, interface->mtu);
    self->queues = allocate(port->queues, sizeof *self->queues);
    return steering_load(&self->steering, port, error);
}

// Sockets that share a UMEM share its mode, so one driver without zero copy decides for all.
static bool xdp_open(struct ports *ports, struct error *error) {
    libxdp_set_print(NULL);
    return (sockets_open(ports, true, error) || sockets_open(ports, false, error)) &&
           sockets_add_queues(ports, error);
}

static bool xdp_start(struct port *port, struct error *error) {
    struct xdp_port *self = port->state;
    bool zero_copy = self->queues[0].socket.zero_copy;
    if (!steering_attach(self, zero_copy, error))
        return false;
    log_info("port %s: %s, %u queue%s, mtu %u, %s XDP, %s mode", port->config->name,
             self->interface.name, port->queues, plural(port->queues), port->mtu,
             self->steering.generic ? "generic" : "native", zero_copy ? "zero-copy" : "copy");
    return true;
}

static bool xdp_serve(struct port *port, u32 index) {
    struct port_queue *queue = &((struct xdp_port *)port->state)->queues[index];
    return queue->socket.zero_copy ? xdp_socket_wake(&queue->socket)
                                   : xdp_sender_serve(&queue->sender);
}

// Fails if the interface has gained receive queues, since binding sockets to them takes a restart.
static bool binds_every_queue(const struct port *port, struct error *error) {
    struct xdp_port *self = port->state;
    u64 unbound = steering_count_of(&self->steering, STEERING_NO_SOCKET);
    if (unbound == self->unbound_seen)
        return true;
    self->unbound_seen = unbound;
    u32 queues = interface_count_queues(&self->interface).receive;
    return queues <= port->queues ||
           fail(error, "%s now has %u receive queues, and needs a restart", self->interface.name,
                queues);
}

static enum port_progress xdp_check(struct port *port, struct error *error) {
    struct xdp_port *self = port->state;
    bool stalled = false;
    for (u32 queue = 0; queue < port->queues; queue++)
        stalled |= self->queues[queue].sender.timer.stalled;
    port_note_stall(port, stalled);
    if (xdp_socket_is_bound(&self->queues[0].socket))
        return binds_every_queue(port, error) ? PORT_RUNNING : PORT_FAILED;
    port_note_link(port, LINK_GONE);
    steering_detach(port); // or it would drop traffic in the interface's new namespace
    return PORT_RUNNING;
}

static u64 lost_for_no_buffer(const struct port *port) {
    const struct xdp_port *self = port->state;
    u64 lost = self->no_buffer_before;
    for (u32 queue = 0; queue < port->queues; queue++) {
        struct xdp_statistics statistics = xdp_socket_statistics(&self->queues[queue].socket);
        lost += statistics.rx_dropped + statistics.rx_ring_full;
    }
    return lost;
}

// It is not known which buffers the failed workers held, so new sockets start with all the buffers.
// The XDP program stays attached, and drops packets meanwhile.
static bool xdp_recover(struct ports *ports, struct error *error) {
    FOR_EACH_PORT (port, ports, &xdp_driver) {
        struct xdp_port *self = port->state;
        u32 arrived = 0;
        self->no_buffer_before = lost_for_no_buffer(port);
        for (u32 queue = 0; queue < port->queues; queue++) {
            steering_remove_socket(&self->steering, queue);
            arrived += sys_acquire(self->queues[queue].socket.rx.producer);
        }
        port_recount(port, arrived);
    }
    bool zero_copy =
        ((struct xdp_port *)next_port(ports, &xdp_driver, NULL)->state)->umem.zero_copy;
    sockets_close(ports);
    return sockets_open(ports, zero_copy, error) && sockets_add_queues(ports, error);
}

static struct port_bypass xdp_report(const struct port *port, struct vector *samples) {
    const struct xdp_port *self = port->state;
    u64 send_failed = 0;
    u64 link_down = 0;
    u64 stalled = 0;
    for (u32 queue = 0; queue < port->queues; queue++) {
        const struct xdp_sender *sender = &self->queues[queue].sender;
        send_failed += sender->failures;
        link_down += sender->timer.lost_link_down;
        stalled += sender->timer.lost_stalled;
    }
    port_report_loss(port, "no_buffer", lost_for_no_buffer(port), samples);
    port_report_loss(port, "unbound_queue", steering_count_of(&self->steering, STEERING_NO_SOCKET),
                     samples);
    port_report_loss(port, "send_failed", send_failed, samples);
    port_report_loss(port, "link_down", link_down, samples);
    port_report_loss(port, "stalled", stalled, samples);
    return (struct port_bypass){steering_count_of(&self->steering, STEERING_TO_HOST),
                                steering_count_of(&self->steering, STEERING_TO_HOST_BYTES)};
}

static bool xdp_close(struct ports *ports, struct error *error) {
    (void)error;
    sockets_close(ports);
    FOR_EACH_PORT (port, ports, &xdp_driver) {
        struct xdp_port *self = port->state;
        bpf_object__close(self->steering.object);
        interface_close(&self->interface);
        free(self->queues);
    }
    return true;
}

const struct driver xdp_driver = {
    .name = "xdp",
    .options = OPTION_TABLE(INTERFACE_OPTION),
    .max_mtu = MAX_MTU,
    .in_pool = true,
    .unmatched_fate = "goes to the host",
    .read = xdp_read,
    .needs = xdp_needs,
    .diagnose = xdp_diagnose,
    .prepare = xdp_prepare,
    .count_chunks = xdp_count_chunks,
    .open = xdp_open,
    .start = xdp_start,
    .serve = xdp_serve,
    .check = xdp_check,
    .report = xdp_report,
    .begin_steering = xdp_begin_steering,
    .end_steering = xdp_end_steering,
    .recover = xdp_recover,
    .stop = steering_detach,
    .close = xdp_close,
};
