// The dpdk port: CPU threads run a DPDK driver, and workers read its mbufs in place.
#include <stdlib.h>
#include <string.h>

#include "daemon/ports/dpdk/port.h"

// Intel's NICs must not be given a frame below 17 bytes, and a ConnectX-4's driver inlines 18.
enum { LEAST_NIC_FRAME = 18 };

// Counts every dpdk port, since a reload may forward to any of them.
static u32 count_egress_ports(const struct spec *spec) {
    u32 count = 0;
    for (u32 i = 0; i < spec->port_count; i++)
        count += spec->ports[i].driver == &dpdk_driver;
    return count;
}

static const struct dpdk_options *options_of(const struct port *port) {
    return port->config->options;
}

static struct external *shared_external(struct ports *ports) {
    return &((struct dpdk_port *)next_port(ports, &dpdk_driver, NULL)->state)->external;
}

static bool dpdk_prepare(struct port *port, struct error *error) {
    struct dpdk_port *self = port->state = allocate(1, sizeof *self);
    port->queues = max_u32(port->config->queues, 1);
    port->send_queues = port->queues;
    port->mtu = port->config->mtu ? port->config->mtu : RTE_ETHER_MTU;
    self->received = pool_shape_for(
        relay_mbufs_in_use(count_egress_ports(port->spec),
                           layout_buffers_held(port->device->layout, RELAY_RX_SLOTS)),
        port->mtu);
    self->host = options_of(port)->gpu_memory
                     ? pool_shape_for(RELAY_TX_SLOTS + DEVICE_TX_SLOTS, port->mtu)
                     : self->received;
    self->relays = allocate_lines(port->queues, sizeof *self->relays);
    return dpdk_check_device(port, error);
}

// Makes the relay's rings, and gives their other end to a worker.
static bool connect_relay(struct ports *ports, const struct port *port, struct relay *relay,
                          struct region frames, struct error *error) {
    const struct dpdk_port *self = port->state;
    struct plain_shape shape = {.rx_slots = RELAY_RX_SLOTS,
                                .tx_slots = RELAY_TX_SLOTS,
                                .free_slots = power_of_two_from(self->received.mbufs)};
    struct gw_raw_queue queue;
    if (!host_end_create(&relay->end, &queue, shape, &ports->queue_map, error))
        return false;
    ports->queue_map.rewrites_sent = true; // an mbuf that the device takes is cleared there
    relay->dma.slot_bytes = port->bounce_slot_bytes;
    relay->dma.bounce = (u64)queue_map_map(
        &ports->queue_map,
        ((size_t)RELAY_TX_SLOTS + port->scheduled_slots) * port->bounce_slot_bytes, error);
    if (!relay->dma.bounce)
        return false;
    // A capture file, unlike a wire, loses nothing by waiting.
    queue.can_wait = strstr(options_of(port)->device, ",rx_pcap=") != NULL;
    queue.least_frame = options_of(port)->on_pci ? LEAST_NIC_FRAME : ETHERNET_BYTES;
    queue.longest_frame = relay->frame_bytes;
    queue.buffers_begin = (u64)frames.start;
    queue.buffers_end = queue.buffers_begin + frames.bytes;
    queue.dma = relay->dma;
    if (relay->external) {
        queue.dma.begin = (u64)relay->external->frames.start;
        queue.dma.end = queue.dma.begin + relay->external->frames.bytes;
    }
    return port_add_queue(ports, port, relay->queue, &queue, error);
}

// Builds the port's pools at `*space` in the memzone, and advances `*space`.
static bool open_port(struct ports *ports, const struct port *port, const struct rte_memzone *zone,
                      u8 **space, struct error *error) {
    struct dpdk_port *self = port->state;
    struct external *external = options_of(port)->gpu_memory ? shared_external(ports) : NULL;
    bool maps = external && options_of(port)->on_pci;
    if (!ethdev_configure(&self->device, port, error) ||
        (maps && !external_map(external, &self->device.info, error)))
        return false;
    for (u32 i = 0; i < port->queues; i++, *space += pool_bytes(self->host)) {
        struct relay *relay = &self->relays[i];
        *relay = (struct relay){.pool = pool_create(self->host, zone, *space, error),
                                .external = external,
                                .dma = {zone->addr_64, zone->addr_64 + zone->len},
                                .frame_bytes = self->host.frame_bytes,
                                .device = self->device.id,
                                .queue = i,
                                .port = port->index,
                                .open = true};
        memif_guard(&self->device, relay);
        struct region frames = {*space, pool_bytes(self->host)};
        struct rte_mempool *receiving =
            relay->pool && external ? external_add_pool(external, zone->socket_id, &frames, error)
                                    : relay->pool;
        if (!receiving || !ethdev_add_queue(&self->device, i, receiving, error) ||
            !connect_relay(ports, port, relay, frames, error))
            return false;
    }
    return true;
}

// All pools share one zone, so that a frame passes between dpdk ports without a copy. It lies on
// the NUMA node of the first device that has one.
static bool dpdk_open(struct ports *ports, struct error *error) {
    // External pools all have the largest shape, so that an address gives its mbuf by one division.
    struct pool_shape shape = {0};
    u32 external_pools = 0;
    size_t zone_bytes = 0;
    FOR_EACH_PORT (port, ports, &dpdk_driver) {
        const struct dpdk_port *self = port->state;
        zone_bytes += port->queues * pool_bytes(self->host);
        external_pools += options_of(port)->gpu_memory ? port->queues : 0;
        shape.mbufs = max_u32(shape.mbufs, self->received.mbufs);
        shape.frame_bytes = max_u32(shape.frame_bytes, self->received.frame_bytes);
    }
    if (!eal_start(ports, zone_bytes + external_header_bytes(shape, external_pools), error) ||
        (external_pools && !external_create(shared_external(ports), shape, external_pools,
                                            ports->all[0].device, &ports->queue_map, error)))
        return false;
    int node = SOCKET_ID_ANY;
    FOR_EACH_PORT (port, ports, &dpdk_driver) {
        struct ethdev *device = &((struct dpdk_port *)port->state)->device;
        if (!ethdev_find(device, port, error))
            return fail_in_port(port, error);
        if (node == SOCKET_ID_ANY)
            node = rte_eth_dev_socket_id(device->id);
    }
    const struct rte_memzone *zone = pool_reserve_zone(zone_bytes, node, error);
    if (!zone)
        return false;
    queue_map_share(&ports->queue_map, zone->addr, zone->len);
    u8 *space = zone->addr;
    FOR_EACH_PORT (port, ports, &dpdk_driver)
        if (!open_port(ports, port, zone, &space, error))
            return fail_in_port(port, error);
    return true;
}

static bool dpdk_start(struct port *port, struct error *error) {
    const struct dpdk_options *options = port->config->options;
    struct dpdk_port *self = port->state;
    if (!ethdev_start(&self->device, port, error))
        return false;
    port->has_rules_in_device = self->device.isolated;
    port->refuses_when_down = !options->on_pci && !port->interface_index;
    self->serving = true;
    log_info("port %s: %s (%s), %u queue%s%s, mtu %u", port->config->name, options->name,
             self->device.info.driver_name, port->queues, plural(port->queues),
             self->device.rss.rss_hf ? " with symmetric RSS" : "", port->mtu);
    if (self->device.isolated)
        log_info("port %s: the device passes on only what %u flow rules take", port->config->name,
                 self->device.flow_count);
    return true;
}

static bool dpdk_serve(struct port *port, u32 queue) {
    static _Thread_local bool registered;
    struct dpdk_port *self = port->state;
    if (!self->serving)
        return false;
    if (!registered)
        rte_thread_register(); // for mempool caches, unless RTE_MAX_LCORE threads have them
    registered = true;
    return relay_serve(&self->relays[queue]);
}

static enum port_progress dpdk_check(struct port *port, struct error *error) {
    (void)error;
    struct dpdk_port *self = port->state;
    bool stalled = false;
    port->device_down = !device_has_link(self->device.id);
    for (u32 queue = 0; queue < port->queues; queue++) {
        struct relay *relay = &self->relays[queue];
        relay->link_down = port->device_down || (port->interface_index && port->link != LINK_UP);
        stalled |= relay->timer.stalled;
    }
    port_note_stall(port, stalled);
    return PORT_RUNNING;
}

// The rings stay in use. The mbufs that the failed engine held are leaked, which the pools have
// room for.
static bool dpdk_recover(struct ports *ports, struct error *error) {
    FOR_EACH_PORT (port, ports, &dpdk_driver) {
        const struct dpdk_port *self = port->state;
        if (options_of(port)->gpu_memory)
            return fail(error, "port '%s' has its mbufs in GPU memory", port->config->name);
        u32 taken = 0;
        for (u32 queue = 0; queue < port->queues; queue++)
            taken += sys_acquire(self->relays[queue].end.rx.consumer);
        port_recount(port, taken);
    }
    return true;
}

static struct port_bypass dpdk_report(const struct port *port, struct vector *samples) {
    const struct dpdk_port *self = port->state;
    struct rte_eth_stats stats = {0};
    rte_eth_stats_get(self->device.id, &stats);
    u64 no_buffer = stats.imissed;
    u64 too_big = 0;
    u64 link_down = 0;
    u64 stalled = 0;
    for (u32 queue = 0; queue < port->queues; queue++) {
        no_buffer += self->relays[queue].no_buffer;
        too_big += self->relays[queue].too_big;
        link_down += self->relays[queue].timer.lost_link_down;
        stalled += self->relays[queue].timer.lost_stalled;
    }
    port_report_loss(port, "no_buffer", no_buffer, samples);
    port_report_loss(port, "too_big", too_big, samples);
    port_report_loss(port, "receive_failed", stats.ierrors, samples);
    port_report_loss(port, "send_failed", stats.oerrors, samples);
    port_report_loss(port, "link_down", link_down, samples);
    port_report_loss(port, "stalled", stalled, samples);
    port_report_gpu_memory(port, options_of(port)->gpu_memory && port->device->kind == DEVICE_GPU,
                           samples);
    return (struct port_bypass){0};
}

static void dpdk_stop(struct port *port) {
    struct dpdk_port *self = port->state;
    for (u32 queue = 0; queue < port->queues; queue++)
        relay_stop(&self->relays[queue]);
}

static bool dpdk_close(struct ports *ports, struct error *error) {
    (void)error;
    memif_close_all(ports);
    FOR_EACH_PORT (port, ports, &dpdk_driver)
        ethdev_close(&((struct dpdk_port *)port->state)->device);
    FOR_EACH_PORT (port, ports, &dpdk_driver) {
        struct dpdk_port *self = port->state;
        external_free(&self->external);
        free(self->relays);
    }
    return true;
}

const struct driver dpdk_driver = {
    .name = "dpdk",
    .options = dpdk_keys,
    .max_mtu = DPDK_MAX_MTU,
    .unmatched_fate = "is discarded, unless Linux shares the device",
    .read = dpdk_read,
    .needs = dpdk_needs,
    .diagnose = dpdk_diagnose,
    .prepare = dpdk_prepare,
    .open = dpdk_open,
    .start = dpdk_start,
    .serve = dpdk_serve,
    .report = dpdk_report,
    .check = dpdk_check,
    .recover = dpdk_recover,
    .stop = dpdk_stop,
    .close = dpdk_close,
};
