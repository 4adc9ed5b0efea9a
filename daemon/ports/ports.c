#include "daemon/ports/driver.h"
#include "daemon/ports/interface.h"
#include "daemon/ports/takeover.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/gpu_memory.h"

#define X(name) &name##_driver,
const struct driver *const drivers[DRIVER_COUNT] = {DRIVERS(X)};
#undef X

struct port *next_port(struct ports *ports, const struct driver *driver, struct port *after) {
    for (u32 i = after ? after->index + 1 : 0; i < ports->count; i++)
        if (ports->all[i].config->driver == driver && ports->all[i].state)
            return &ports->all[i];
    return NULL;
}

static u32 count_scheduled_slots(const struct spec *spec, u32 port) {
    u32 slots = 0;
    for (u32 i = 0; i < spec->schedule_count; i++)
        slots += spec->schedules[i].port == port ? schedule_slots(&spec->schedules[i]) : 0;
    return slots;
}

static bool add_timed_queues(struct queue_map *queue_map, const struct port *port, u32 worker,
                             u32 queue_index, struct error *error) {
    const struct gw_raw_queue *queue = &queue_map->configs[worker].queues[queue_index];
    u64 slot =
        gw_raw_is_mlx5(queue) ? gw_mlx5_send_slots(&queue->mlx5.tx) : queue->rings.tx.mask + 1;
    for (u32 i = 0; i < port->spec->schedule_count && !port->has_timed_queues; i++) {
        const struct schedule_spec *schedule = &port->spec->schedules[i];
        if (schedule->port != port->index)
            continue;
        if (!queue_map_add_timed_queue(queue_map, worker, i, schedule, queue_index,
                                       queue->dma.bounce + slot * queue->dma.slot_bytes, error))
            return false;
        slot += schedule_slots(schedule);
    }
    return true;
}

bool port_add_queue(struct ports *ports, const struct port *port, u32 index,
                    const struct gw_raw_queue *queue, struct error *error) {
    struct queue_map *queue_map = &ports->queue_map;
    u32 worker = index % queue_map->worker_count;
    int added = ports->recovering ? port->queue_indices[index]
                                  : queue_map_add_queue(queue_map, worker, queue, error);
    if (added < 0)
        return false;
    struct gw_raw_queue *placed = &queue_map->configs[worker].queues[added];
    *placed = *queue;
    placed->port = port->index;
    placed->dma.copies |= port->config->copies_from != 0;
    ports->all[port->index].queue_indices[index] = added;
    if (index >= queue_map->worker_count)
        return true;
    queue_map->configs[index].egress[port->index] = (struct egress){(u32)added, port->mtu};
    return add_timed_queues(queue_map, port, index, (u32)added, error);
}

bool port_add_timed_queue(struct ports *ports, const struct port *port, u32 worker, u32 schedule,
                          const struct gw_raw_queue *queue, struct error *error) {
    struct worker_config *config = &ports->queue_map.configs[worker];
    int added = ports->recovering ? (int)config->schedules.timed_queues[schedule].queue
                                  : queue_map_add_queue(&ports->queue_map, worker, queue, error);
    if (added < 0)
        return false;
    config->queues[added] = *queue;
    config->queues[added].port = port->index;
    return queue_map_add_timed_queue(&ports->queue_map, worker, schedule,
                                     &port->spec->schedules[schedule], (u32)added,
                                     queue->dma.bounce, error);
}

void port_follow_interface(struct port *port, u32 index, const char *name, u32 mtu) {
    port->interface_index = index;
    snprintf(port->interface_name, sizeof port->interface_name, "%s", name);
    port->interface_mtu = port->first_interface_mtu = mtu;
}

struct gw_port *port_open_raw(struct port *port, struct gw_port_config config,
                              struct error *error) {
    config.interface = port->config->interface;
    config.name = port->config->name;
    config.mtu = port->config->mtu;
    struct gw_port *raw = gw_raw_open(&config);
    if (!raw) {
        fail_as_library(error);
        return NULL;
    }
    struct gw_port_info info = gw_port_get_info(raw);
    port->queues = info.queues;
    port->send_queues = gw_raw_get_info(raw).send_queues;
    port->mtu = info.mtu;
    port_follow_interface(port, info.interface_index, config.interface, info.mtu);
    return raw;
}

static void *map_for_library(void *context, size_t bytes) {
    struct error ignored;
    return queue_map_map(context, bytes, &ignored);
}

static bool share_for_library(void *context, void *start, size_t bytes) {
    queue_map_share(context, start, bytes);
    return true;
}

struct gw_raw_host ports_raw_host(struct ports *ports) {
    return (struct gw_raw_host){.context = &ports->queue_map,
                                .map = map_for_library,
                                .share = share_for_library,
                                .keep_alive = ports->keep_alive};
}

void port_recount(struct port *port, u32 handed_over) {
    port->lost_in_failover = handed_over - (u32)port->counted;
    port->recounted = true;
}

bool port_check_gpu_memory(const struct port *port, struct error *error) {
    return port->device->kind != DEVICE_GPU || gpu_orders_device_writes(port->device->number) ||
           fail(error,
                "%s may show a running kernel a NIC's writes out of order, as GPUs before Hopper "
                "do; set 'memory: host'",
                port->device->name);
}

void port_report_gpu_memory(const struct port *port, bool in_use, struct vector *samples) {
    static const struct metric metric = {"port_gpu_memory",
                                         "1 where a port receives into GPU memory.",
                                         "ports/*/gpu_memory",
                                         {"port"},
                                         .gauge = true};
    samples_add(samples, &metric, in_use, port->config->name, NULL);
}

void port_report_loss(const struct port *port, const char *cause, u64 packets,
                      struct vector *samples) {
    static const struct metric metric = {"port_lost_packets_total",
                                         "Packets that a port's driver lost.",
                                         "ports/*/lost/*",
                                         {"port", "cause"}};
    struct sample *first = samples->data;
    for (size_t i = VECTOR_COUNT(samples, struct sample);
         i && first[i - 1].labels[0] == port->config->name; i--) {
        if (first[i - 1].metric == &metric && strcmp(first[i - 1].labels[1], cause) == 0) {
            first[i - 1].value += packets;
            return;
        }
    }
    samples_add(samples, &metric, packets, port->config->name, cause);
}

// A fused worker on a GPU adds processors as it needs them, so more workers would only take more of
// the GPU. There are enough for all queues to fit.
static u32 most_workers(const struct ports *ports, const struct device *device) {
    enum { ENOUGH_ON_A_GPU = 16 };
    if (device->kind != DEVICE_GPU || device->layout.kind != LAYOUT_FUSED)
        return device->max_workers;
    u32 queues = 0;
    for (u32 i = 0; i < ports->count; i++)
        queues += ports->all[i].queues;
    u32 enough = min_u32(ENOUGH_ON_A_GPU, max_u32(device->max_workers / 2, 1));
    return min_u32(max_u32(enough, 2 * queues / MAX_WORKER_QUEUES), device->max_workers);
}

// A link whose speed is unknown, as while it is down, may turn out to be a fast one.
static u32 sum_link_speeds(const struct ports *ports) {
    enum { ASSUMED_GBITS = 100 };
    u32 gbits = 0;
    for (const struct port *port = ports->all; port < ports->all + ports->count; port++) {
        u32 own = port->interface_index ? interface_gbits(port->interface_name) : 0;
        gbits += own ? own : ASSUMED_GBITS;
    }
    return gbits;
}

// A ring has one writer, so there can be no more workers than an egress port has queues. The other
// ports' queues fold onto those workers.
static u32 count_workers(const struct ports *ports, u32 max_workers) {
    u32 wanted = 1;
    u32 possible = max_workers;
    for (u32 i = 0; i < ports->count; i++) {
        const struct port *port = &ports->all[i];
        wanted = max_u32(wanted, port->queues);
        if (port->config->is_egress && port->send_queues)
            possible = min_u32(possible, port->send_queues);
    }
    return min_u32(wanted, possible);
}

static u32 bounce_slot_bytes(const struct ports *ports, const struct port *port) {
    enum { MAX_MTU = 0xffff, BEYOND_MTU = ETHERNET_BYTES + MAX_VLAN_TAGS * VLAN_TAG_BYTES };
    u32 mtu = port->config->responds ? min_u32(port->max_mtu, MAX_REPLY_MTU) : 0;
    mtu = max_u32(mtu, port->scheduled_slots ? min_u32(port->max_mtu, MAX_SCHEDULED_MTU) : 0);
    for (u32 i = 0; i < ports->count; i++)
        if (port->config->copies_from >> i & 1)
            mtu = max_u32(mtu, min_u32(min_u32(ports->all[i].max_mtu, port->max_mtu), MAX_MTU));
    return max_u32(round_up(mtu + BEYOND_MTU + VEC16_BYTES, 128), GENERATED_FRAME_BYTES);
}

struct gw_dma_range ports_dma_range_of_pool(const struct ports *ports, const u8 *bounce,
                                            u32 slot_bytes) {
    u64 begin = (u64)ports->pool.start;
    return (struct gw_dma_range){.begin = begin,
                                 .end = begin + ports->pool.bytes,
                                 .bounce = (u64)bounce,
                                 .slot_bytes = slot_bytes};
}

bool map_packet_memory(struct queue_map *queue_map, const struct device *gpu, size_t bytes,
                       struct region *memory, struct error *error) {
    if (gpu)
        return gpu_memory_allocate(gpu->number, bytes, memory, error);
    *memory = (struct region){queue_map_map(queue_map, bytes, error), bytes};
    return memory->start;
}

// Only xdp ports can be taken over. Their buffers need no file otherwise, so a limit on the size of
// files must not stop them.
static bool map_pool_memory(struct ports *ports, struct error *error) {
    bool all_xdp = true;
    for (u32 i = 0; i < ports->count; i++)
        all_xdp &= ports->all[i].config->driver == &xdp_driver;
    size_t bytes = ports->pool.bytes;
    ports->pool_file = all_xdp ? region_map_shareable(&ports->pool, bytes) : -1;
    if (ports->pool_file < 0)
        return map_packet_memory(&ports->queue_map, NULL, bytes, &ports->pool, error);
    queue_map_own(&ports->queue_map, ports->pool);
    return true;
}

// Each driver's ports lie together in the pool, so that the driver may divide their chunks anew.
static bool map_pool(struct ports *ports, struct error *error) {
    size_t chunks = 0;
    for (u32 i = 0; i < ports->count; i++)
        ports->chunk_bytes = max_u32(ports->chunk_bytes, ports->all[i].min_chunk_bytes);
    for (struct port *port = ports->all; port < ports->all + ports->count; port++) {
        const struct driver *driver = port->config->driver;
        port->chunk_count = driver->in_pool ? driver->count_chunks(ports, port) : 0;
        chunks += port->chunk_count;
    }
    ports->pool.bytes = chunks * ports->chunk_bytes;
    if (!map_pool_memory(ports, error))
        return false;
    u8 *next = ports->pool.start;
    for (size_t i = 0; i < DRIVER_COUNT; i++) {
        FOR_EACH_PORT (port, ports, drivers[i]) {
            port->buffers = next;
            next += (size_t)port->chunk_count * ports->chunk_bytes;
        }
    }
    return true;
}

static bool serve(void *context, u32 worker) {
    struct ports *ports = context;
    bool worked = false;
    for (struct port *port = ports->all; port < ports->all + ports->count; port++)
        for (u32 queue = worker; port->config->driver->serve && queue < port->queues;
             queue += ports->queue_map.worker_count)
            worked |= port->config->driver->serve(port, queue);
    return worked;
}

bool fail_in_port(const struct port *port, struct error *error) {
    return fail_within(error, "port '%s'", port->config->name);
}

bool port_check_pages(const struct port *port, const struct port_spec *config,
                      struct error *error) {
    return config->page_mtu <= port->mtu ||
           fail(error, "its MTU is %u, but the longest page that it responds with needs %u",
                port->mtu, config->page_mtu);
}

static void log_for_library(const char *event, const char *text) {
    if (event)
        log_alarm(event, "%s", text);
    else
        log_warning("%s", text);
}

bool ports_open(struct ports *ports, const struct spec *spec, const struct device *device,
                struct error *error) {
    return ports_prepare(ports, spec, device, NULL, error) && ports_open_queues(ports, error);
}

bool ports_prepare(struct ports *ports, const struct spec *spec, const struct device *device,
                   const struct takeover *takeover, struct error *error) {
    *ports = (struct ports){.pool_file = -1};
    gw_set_log(log_for_library);
    for (u32 i = 0; i < spec->port_count; i++) {
        struct port *port = &ports->all[ports->count++];
        *port = (struct port){.config = &spec->ports[i],
                              .spec = spec,
                              .device = device,
                              .index = i,
                              .takeover = takeover,
                              .scheduled_slots = count_scheduled_slots(spec, i)};
        if (!port->config->driver->prepare(port, error) ||
            !port_check_pages(port, port->config, error))
            return fail_in_port(port, error);
        if (port->queues > MAX_PORT_QUEUES)
            return fail(error, "port '%s' has %u queues; set 'queues' to at most %d",
                        port->config->name, port->queues, MAX_PORT_QUEUES);
        port->max_mtu = max_u32(port->max_mtu, port->mtu);
    }
    for (u32 i = 0; i < ports->count; i++)
        ports->all[i].bounce_slot_bytes = bounce_slot_bytes(ports, &ports->all[i]);
    queue_map_init(&ports->queue_map, count_workers(ports, most_workers(ports, device)));
    return map_pool(ports, error);
}

bool ports_open_queues(struct ports *ports, struct error *error) {
    for (size_t i = 0; i < DRIVER_COUNT; i++) {
        if (!next_port(ports, drivers[i], NULL))
            continue;
        if (!drivers[i]->open(ports, error))
            return false;
        if (drivers[i]->serve) {
            ports->queue_map.serve = serve;
            ports->queue_map.serve_context = ports;
        }
    }
    ports->queue_map.gbits = sum_link_speeds(ports);
    return true;
}

bool ports_start(struct ports *ports, struct error *error) {
    for (struct port *port = ports->all; port < ports->all + ports->count; port++) {
        nic_losses_read(port, true);
        if (!port->config->driver->start(port, error))
            return fail_in_port(port, error);
    }
    return true;
}

enum port_progress ports_check(struct ports *ports, struct error *error) {
    bool finished = true;
    for (u32 i = 0; i < ports->count; i++) {
        struct port *port = &ports->all[i];
        const struct driver *driver = port->config->driver;
        enum port_progress progress = driver->check ? driver->check(port, error) : PORT_RUNNING;
        if (progress == PORT_FAILED) {
            fail_in_port(port, error);
            return PORT_FAILED;
        }
        nic_losses_read(port, false);
        finished &= progress == PORT_FINISHED;
    }
    return finished ? PORT_FINISHED : PORT_RUNNING;
}

void ports_stop(struct ports *ports) {
    for (u32 i = 0; i < ports->count; i++)
        if (ports->all[i].state)
            ports->all[i].config->driver->stop(&ports->all[i]);
}

bool ports_close_driver(struct ports *ports, const struct driver *driver, struct error *error) {
    bool ok = !next_port(ports, driver, NULL) || driver->close(ports, error);
    FOR_EACH_PORT (port, ports, driver) {
        free(port->state);
        port->state = NULL;
    }
    return ok;
}

bool ports_close(struct ports *ports, struct error *error) {
    bool ok = true;
    ports_stop(ports);
    for (size_t i = 0; i < DRIVER_COUNT; i++)
        ok &= ports_close_driver(ports, drivers[i], error);
    if (ports->pool.start && ports->pool_file >= 0)
        close(ports->pool_file);
    ports->pool = (struct region){0};
    queue_map_free(&ports->queue_map);
    return ok;
}
