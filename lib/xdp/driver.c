// The xdp port: an AF_XDP socket on every receive queue of a Linux interface.
#include <errno.h>
#include <fcntl.h>
#include <linux/if_link.h>
#include <stdlib.h>
#include <unistd.h>
#include <xdp/libxdp.h>

#include "lib/bpf.h"
#include "lib/offloads.h"
#include "lib/xdp/port.h"
#include "lib/xdp_legacy.h"

enum {
    SMALL_CHUNK = 2048,
    LARGE_CHUNK = 4096,
    CHUNK_OVERHEAD = LARGE_CHUNK - GW_XDP_MAX_CHUNK_MTU
};

_Static_assert(GW_XDP_HEADROOM == XDP_PACKET_HEADROOM, "Linux decides it");
_Static_assert(GW_XDP_HEADROOM + MAX_JUMBO_FRAME <= GW_XDP_JUMBO_BUFFER_BYTES, "a frame must fit");

uint32_t gw_xdp_max_mtu(uint32_t config_mtu, uint32_t interface_mtu) {
    if (config_mtu)
        return config_mtu;
    return interface_mtu > GW_XDP_MAX_CHUNK_MTU ? GW_XDP_MAX_MTU : GW_XDP_MAX_CHUNK_MTU;
}

uint32_t gw_xdp_chunk_bytes(uint32_t max_mtu) {
    return max_mtu + CHUNK_OVERHEAD <= SMALL_CHUNK ? SMALL_CHUNK : LARGE_CHUNK;
}

// A driver that cannot have fewer queues keeps them all.
static bool choose_queues(struct gw_port *port, struct error *error) {
    struct error ignored;
    if (port->config.queues)
        return interface_set_queues(&port->interface, port->config.queues, error);
    if (port->interface.queues > GW_XDP_DEFAULT_QUEUES)
        interface_set_queues(&port->interface, GW_XDP_DEFAULT_QUEUES, &ignored);
    return port->interface.queues <= GW_MAX_QUEUES ||
           fail(error, "%s has %u queues; set 'queues' to at most %d", port->interface_name,
                port->interface.queues, GW_MAX_QUEUES);
}

static _Thread_local const struct xdp_legacy *next_legacy;

void xdp_inherit_next(const struct xdp_legacy *legacy) {
    next_legacy = legacy;
}

struct xdp_legacy xdp_legacy_of(const struct gw_port *port) {
    const struct xdp_state *self = port->state;
    const struct interface *interface = &port->interface;
    return (struct xdp_legacy){.link = self->link,
                               .native_error = self->native_error,
                               .was_down = interface->was_down,
                               .channels_changed = interface->channels_changed,
                               .old_mtu = interface->old_mtu,
                               .offloads_cleared = interface->offloads_cleared,
                               .old_channels = interface->old_channels};
}

void xdp_set_restores(struct gw_port *port, bool restores) {
    port->interface.restores_nothing = !restores;
}

static bool inherit(struct gw_port *port, const struct xdp_legacy *legacy, struct error *error) {
    struct xdp_state *self = port->state;
    struct interface *interface = &port->interface;
    interface->restores_nothing = true;
    interface->was_down = legacy->was_down;
    interface->channels_changed = legacy->channels_changed;
    interface->old_mtu = legacy->old_mtu;
    interface->offloads_cleared = legacy->offloads_cleared;
    interface->old_channels = legacy->old_channels;
    self->native_error = legacy->native_error;
    self->link = fcntl(legacy->link, F_DUPFD_CLOEXEC, 0);
    self->inherited = self->attached = self->link >= 0;
    return self->inherited || fail(error, "cannot share the XDP link: %s", strerror(errno));
}

static bool xdp_open(struct gw_port *port, struct error *error) {
    struct xdp_state *self = port->state;
    struct interface *interface = &port->interface;
    u32 mtu = port->config.mtu;
    libxdp_set_print(NULL);
    if (mtu > GW_XDP_MAX_MTU)
        return fail(error, "'mtu' cannot be %u on an xdp port; allowed: up to %d", mtu,
                    GW_XDP_MAX_MTU);
    if (!interface_open(interface, port->interface_name, error))
        return false;
    if (!next_legacy && gw_xdp_has_program(interface->index))
        return fail(error,
                    "%s already has an XDP program; stop the process that owns it, such as another "
                    "gpuwire; if none does, run 'ip link set %s %s off'",
                    interface->name, interface->name, xdp_ip_keyword(interface->index));
    if (!mtu && interface->mtu > GW_XDP_MAX_MTU)
        return fail(error,
                    "%s has MTU %u, but an xdp port carries at most %d; set 'mtu' on the port, or "
                    "run 'ip link set %s mtu 9000', and lower it on the peers too",
                    interface->name, interface->mtu, GW_XDP_MAX_MTU, interface->name);
    if (!choose_queues(port, error) || !offloads_disable(interface, error) ||
        !interface_bring_up(interface, mtu, error) ||
        (next_legacy && !inherit(port, next_legacy, error)))
        return false;
    port->queues = interface->queues;
    port->mtu = interface->mtu;
    self->max_mtu = gw_xdp_max_mtu(mtu, interface->mtu);
    self->jumbo = self->max_mtu > GW_XDP_MAX_CHUNK_MTU;
    self->queues = calloc(port->queues, sizeof *self->queues);
    return self->queues || fail_for_memory(error);
}

bool gw_xdp_has_program(uint32_t interface_index) {
    LIBBPF_OPTS(bpf_xdp_query_opts, query);
    return bpf_xdp_query((int)interface_index, 0, &query) == 0 &&
           query.attach_mode != XDP_ATTACHED_NONE;
}

static bool attach_in_mode(struct gw_port *port, int program, u32 mode) {
    LIBBPF_OPTS(bpf_link_create_opts, options, .flags = mode);
    struct xdp_state *self = port->state;
    self->link = bpf_link_create(program, (int)port->interface.index, BPF_XDP, &options);
    return self->attached = self->link >= 0;
}

static bool attach(struct gw_port *port, int program, struct error *error) {
    if (attach_in_mode(port, program, XDP_FLAGS_DRV_MODE))
        return true;
    ((struct xdp_state *)port->state)->native_error = errno;
    if (port->config.mode == GW_XDP_ZERO_COPY)
        return fail(error, "zero copy needs native XDP, which %s refuses: %s; leave 'mode' out",
                    port->interface_name, strerror(errno));
    return attach_in_mode(port, program, XDP_FLAGS_SKB_MODE) ||
           fail(error, "cannot attach the XDP program to %s: %s", port->interface_name,
                strerror(errno));
}

// A driver may offer zero copy and yet refuse the program, as for its MTU or its number of CPUs,
// so the sockets' mode follows from this. It also reconsiders its offloads, and may turn some on.
int gw_xdp_attach(struct gw_port *port, int program) {
    const struct xdp_state *self = port->state;
    bool ok = self->inherited || (attach(port, program, last_error()) &&
                                  offloads_disable(&port->interface, last_error()));
    return ok ? self->link : -1;
}

void gw_xdp_detach(struct gw_port *port) {
    struct xdp_state *self = port->state;
    if (self->attached)
        close(self->link);
    self->attached = false;
}

uint32_t gw_xdp_count_queues(const struct gw_port *port) {
    return interface_count_queues(&port->interface).receive;
}

static void xdp_close(struct gw_port *port) {
    struct xdp_state *self = port->state;
    gw_xdp_detach(port); // first, or a driver would restart each queue as its socket closes
    gw_xdp_unbind(port);
    for (u32 queue = 0; self->queues && queue < port->queues; queue++)
        multi_buffer_free(&self->queues[queue].multi_buffer);
    free(self->queues);
    bpf_object__close(self->flows);
    if (!port->interface.restores_nothing)
        offloads_restore(&port->interface);
}

static bool xdp_check(struct gw_port *port, struct error *error) {
    if (xdp_socket_is_bound(&((struct xdp_state *)port->state)->queues[0].socket))
        return true;
    gw_xdp_detach(port); // or it would drop traffic in the interface's new namespace
    return fail(error, "%s was removed, or has left the network namespace", port->interface_name);
}

static void xdp_get_stats(struct gw_port *port, struct gw_port_stats *stats) {
    const struct xdp_state *self = port->state;
    stats->no_buffer = xdp_lost_for_no_buffer(port);
    stats->receive_failed = self->flows ? flows_count_dropped(port) : 0;
    for (u32 queue = 0; queue < port->queues; queue++) {
        const struct xdp_sender *sender = &self->queues[queue].sender;
        stats->send_failed += sender->failures;
        stats->link_down += sender->timer.lost_link_down;
        stats->stalled += sender->timer.lost_stalled;
        stats->is_stalled |= sender->timer.stalled;
    }
}

// An 82599 measures a buffer in whole KiB, so it would use only half of a small chunk.
static void xdp_describe(const struct gw_port *port, struct gw_raw_info *info) {
    const struct xdp_state *self = port->state;
    bool ixgbe = strcmp(interface_driver(&port->interface).driver, "ixgbe") == 0;
    const char *mode = self->queues[port->queues - 1].sender.zero_copy ? "zero-copy"
                       : self->queues[0].sender.zero_copy              ? "partly zero-copy"
                                                                       : "copy";
    info->send_queues = min_u32(port->queues, interface_count_queues(&port->interface).send);
    info->queues_before = max_u32(
        port->interface.old_channels.combined_count + port->interface.old_channels.rx_count, 1);
    info->max_mtu = self->max_mtu;
    info->min_chunk_bytes = ixgbe ? LARGE_CHUNK : gw_xdp_chunk_bytes(self->max_mtu);
    info->multi_buffer = self->jumbo;
    info->native_error = self->native_error;
    snprintf(info->summary, sizeof info->summary, "%s, %u queue%s, mtu %u, %s XDP, %s mode%s",
             port->interface_name, port->queues, port->queues == 1 ? "" : "s", port->mtu,
             self->native_error ? "generic" : "native", mode, self->jumbo ? ", multi-buffer" : "");
}

static bool make_queue(struct gw_port *port, u32 index, struct gw_xdp_layout layout,
                       struct gw_queue *queue, struct error *error) {
    layout.buffers = layout.umem = port_map(port, layout.umem_bytes, false, error);
    int socket = layout.umem ? gw_xdp_bind(port, index, &layout, &port->host, &queue->raw) : -1;
    if (socket < 0)
        return false;
    queue->raw.dma =
        (struct gw_dma_range){.bounce = queue->raw.buffers_end, .slot_bytes = layout.buffer_bytes};
    queue->spares_begin = queue->raw.dma.bounce + (u64)GW_XDP_TX_SLOTS * layout.buffer_bytes;
    gw_raw_begin(&queue->raw, true);
    return xdp_object_add_socket(((struct xdp_state *)port->state)->flows, index, socket, error);
}

static bool xdp_make_queues(struct gw_port *port, struct gw_queue *queues, struct error *error) {
    struct gw_raw_info info = gw_raw_get_info(port);
    struct gw_xdp_layout layout = {.buffer_count = GW_XDP_RX_SLOTS,
                                   .chunk_bytes = info.min_chunk_bytes};
    layout.buffer_bytes = info.multi_buffer ? GW_XDP_JUMBO_BUFFER_BYTES : layout.chunk_bytes;
    layout.umem_bytes =
        (size_t)(GW_XDP_RX_SLOTS + GW_XDP_TX_SLOTS + GW_SPARE_BUFFERS) * layout.buffer_bytes;
    if (info.send_queues < port->queues)
        return fail(error, "%s has fewer queues for sending than for receiving; set 'queues' to %u",
                    port->interface_name, info.send_queues);
    bool ok = flows_attach(port, error);
    for (u32 i = 0; ok && i < port->queues; i++)
        ok = make_queue(port, i, layout, &queues[i], error);
    return ok;
}

static bool xdp_serve(struct gw_port *port) {
    bool worked = false;
    for (u32 i = 0; i < port->queues; i++)
        worked |= gw_xdp_serve(port, i, true);
    return worked;
}

const struct port_ops xdp_ops = {.state_bytes = sizeof(struct xdp_state),
                                 .open = xdp_open,
                                 .close = xdp_close,
                                 .check = xdp_check,
                                 .get_stats = xdp_get_stats,
                                 .describe = xdp_describe,
                                 .make_queues = xdp_make_queues,
                                 .start = flows_start,
                                 .stop = flows_stop,
                                 .serve = xdp_serve};
