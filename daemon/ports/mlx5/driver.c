// The mlx5 port: a ConnectX's own queues, which the workers drive with no CPU in between.
#include "daemon/ports/driver.h"

#include <stdlib.h>
#include <unistd.h>

#include "daemon/engine/gpu.h"
#include "daemon/ports/interface.h"
#include "daemon/ports/mlx5/monitor.h"
#include "daemon/ports/mlx5/steering.h"

enum { DEFAULT_QUEUES = 8, DEFAULT_RING = 4096, LEAST_RING = 8, MOST_RING = 16384 };

struct mlx5_options {
    u32 ring_size;
    bool host_memory;
    bool cpu_doorbell;
};

struct mlx5_losses {
    u64 out_of_buffer, receive_failed, send_failed, restarts;
};

struct mlx5_port {
    struct interface interface;
    struct nic nic;
    struct queue_memory
        memory;    // of all mlx5 ports, so that they forward without a copy; the first's
    u64 *doorbell; // as workers reach it, or NULL if the monitor rings for them
    bool doorbell_on_gpu;
    u32 pair_count; // the port's queues, and then those that only send for a line
    struct queue_pair *pairs;
    struct mlx5_link *links;
    struct receive_targets targets;
    size_t held_before_rules; // 0 until there are rules
    struct monitor monitor;
    u32 out_of_buffer_read;
    struct mlx5_losses losses; // of the NIC, and of queues that have been closed
};

static void mlx5_read(struct reader *reader, const struct node *node, const struct spec *spec,
                      struct port_spec *port) {
    struct mlx5_options *options = port->options = arena_allocate(reader->arena, sizeof *options);
    read_interface(reader, node, spec, port);
    options->host_memory = read_choice(reader, node, "memory", WORDS("gpu", "host"), 0);
    options->cpu_doorbell = read_choice(reader, node, "doorbell", WORDS("auto", "cpu"), 0);
    options->ring_size =
        read_number(reader, node, "ring_size", LEAST_RING, MOST_RING, DEFAULT_RING);
    if (power_of_two_from(options->ring_size) != options->ring_size)
        reader_fail(reader, node_get(node, "ring_size")->place,
                    "ring_size cannot be '%u'; allowed: a power of two from %d to %d",
                    options->ring_size, LEAST_RING, MOST_RING);
    for (const struct port_spec *other = spec->ports; other < port; other++)
        if (other->driver == &mlx5_driver &&
            ((const struct mlx5_options *)other->options)->host_memory != options->host_memory)
            reader_fail(
                reader, node->place,
                "ports '%s' and '%s' differ in 'memory', but mlx5 ports share their buffers",
                other->name, port->name);
    if (!reader->failed)
        port->summary =
            arena_format(reader->arena, "%s, rings of %u in %s memory", port->summary,
                         options->ring_size, options->host_memory ? "host" : "the engine's");
}

static bool driven_by_gpu(const struct port *port) {
    return port->device->kind == DEVICE_GPU && port->device->layout.kind != LAYOUT_CPU_RECEIVE;
}

static bool uses_gpu_memory(const struct port *port) {
    const struct mlx5_options *options = port->config->options;
    return driven_by_gpu(port) && !options->host_memory;
}

static struct queue_shape shape_of(const struct port *port) {
    const struct mlx5_options *options = port->config->options;
    return (struct queue_shape){options->ring_size,
                                queue_buffer_bytes(port->mtu + ETHERNET_BYTES + 2 * VLAN_TAG_BYTES),
                                port->bounce_slot_bytes, port->config->sends_on_time,
                                .held_slots = port->lines_have_queues ? 0 : port->held_slots};
}

// A WAIT holds back all that follows it, so each line has a send queue of its own.
static struct queue_shape line_shape_of(const struct port *port, u32 line) {
    struct queue_shape shape = shape_of(port);
    const struct mlx5_port *self = port->state;
    shape.slots = min_u32(shape.slots, 1U << (self->nic.can.log_max_ring - 1));
    shape.timed = shape.only_sends = true;
    shape.held_slots = schedule_slots(&port->spec->schedules[line]);
    return shape;
}

static bool line_has_queue(const struct port *port, u32 line) {
    return port->lines_have_queues && port->spec->schedules[line].port == port->index;
}

static u32 queues_of(const struct port *port) {
    u32 usual = driven_by_gpu(port) ? DEFAULT_QUEUES : min_u32(DEFAULT_QUEUES, usable_cpu_count());
    return port->config->queues ? port->config->queues : usual;
}

static struct port_needs mlx5_needs(const struct port_spec *config, const struct device *device,
                                    struct link_shape link) {
    const struct mlx5_options *options = config->options;
    struct port port = {config, .device = device, .mtu = config->mtu ? config->mtu : link.mtu};
    return (struct port_needs){.queues = queues_of(&port),
                               .buffer_bytes =
                                   queues_of(&port) * queue_memory_needed(shape_of(&port)),
                               .pins_buffers = !uses_gpu_memory(&port),
                               .gpu_memory = uses_gpu_memory(&port),
                               .gpu_doorbell = driven_by_gpu(&port) && !options->cpu_doorbell};
}

static bool check_abilities(const struct port *port, const struct nic *nic, struct error *error) {
    struct queue_shape shape = shape_of(port);
    if (shape.slots << shape.timed > 1U << nic->can.log_max_ring)
        return fail(error, "%s has rings of %u entries at most; lower 'ring_size'", nic->name,
                    1U << nic->can.log_max_ring);
    if (shape.timed && !nic->can.waits_on_time)
        return fail(error, "%s cannot send at a given time, which needs a ConnectX-7 or later",
                    nic->name);
    return !uses_gpu_memory(port) || port_check_gpu_memory(port, error);
}

static void choose_doorbell(const struct port *port, struct mlx5_port *self) {
    const struct mlx5_options *options = port->config->options;
    struct error refusal;
    if (options->cpu_doorbell)
        return;
    self->doorbell = self->nic.uar->reg_addr;
    if (!driven_by_gpu(port))
        return;
    self->doorbell = gpu_map_register(port->device, self->nic.uar->reg_addr, &refusal);
    self->doorbell_on_gpu = self->doorbell;
    if (!self->doorbell)
        log_warning(
            "port %s: a CPU thread will ring the doorbell: %s; for the GPU to ring it, run as "
            "root or load nvidia with NVreg_RegistryDwords=\"PeerMappingOverride=1;\"",
            port->config->name, refusal.text);
}

static bool mlx5_prepare(struct port *port, struct error *error) {
    const struct port_spec *config = port->config;
    struct mlx5_port *self = port->state = allocate(1, sizeof *self);
    if (!interface_open(&self->interface, config->interface, error) ||
        !nic_open(&self->nic, config->interface, error) ||
        !interface_bring_up(&self->interface, config->mtu, error))
        return false;
    port->queues = port->queues ? port->queues : queues_of(port); // it may be a reopening
    port->queues_fixed = true;
    port->mtu = self->interface.mtu;
    port->lines_have_queues = self->nic.can.waits_on_time;
    self->pairs = allocate(port->queues * (1UL + port->spec->schedule_count), sizeof *self->pairs);
    if (!check_abilities(port, &self->nic, error))
        return false;
    choose_doorbell(port, self);
    return true;
}

static bool pass_clock_on(const struct port *port, struct error *error) {
    const struct mlx5_port *self = port->state;
    struct clock_reading reading;
    if (self->nic.can.real_time)
        return true;
    if (!nic_read_clock(&self->nic, &reading, error))
        return false;
    for (u32 i = 0; i < self->pair_count; i++) {
        struct mlx5_link *link = &self->links[i];
        link->clocks[(link->clock_generation + 1) % 2] = reading;
        outside_release_fence();
        outside_store(&link->clock_generation, link->clock_generation + 1);
    }
    return true;
}

static bool make_queue(struct ports *ports, const struct port *port, u32 index,
                       struct queue_shape shape, struct queue_placement placement,
                       struct queue *queue, struct error *error) {
    struct mlx5_port *self = port->state;
    struct queue_pair *pair = &self->pairs[index];
    placement.only_sends = shape.only_sends;
    if (!self->doorbell) {
        placement.proxy_page.bytes = (size_t)getpagesize();
        placement.proxy_page.start = wiring_map(&ports->wiring, placement.proxy_page.bytes, error);
    }
    if ((!self->doorbell && !placement.proxy_page.start) ||
        !queue_memory_lay_out(placement.memory, shape, self->nic.lkey, queue, &placement.areas,
                              error) ||
        !queue_pair_create(pair, &self->nic, &placement, error))
        return false;

    struct mlx5_queue *mlx5 = &queue->mlx5;
    mlx5->link = &self->links[index];
    mlx5->port = port->index;
    mlx5->real_time = self->nic.can.real_time;
    mlx5->tx.number = pair->sq.object.number;
    mlx5->tx.inlines = self->nic.can.needs_inline;
    mlx5->tx.doorbell = self->doorbell ? self->doorbell : &mlx5->link->proxy_doorbell;
    if (!self->doorbell)
        mlx5->tx.record = NULL;
    if (mlx5->tx.inlines) // a data segment must not be empty
        queue->least_frame = WQE_INLINE_BYTES + 1;
    return true;
}

static bool add_queues(struct ports *ports, const struct port *port,
                       struct queue_placement placement, struct error *error) {
    struct wiring *wiring = &ports->wiring;
    struct queue queue;
    u32 index = 0;
    for (; index < port->queues; index++)
        if (!make_queue(ports, port, index, shape_of(port), placement, &queue, error) ||
            !port_add_queue(ports, port, index, &queue, error))
            return false;
    for (u32 line = 0; line < port->spec->schedule_count; line++) {
        for (u32 worker = 0; line_has_queue(port, line) && worker < wiring->worker_count;
             worker++) {
            if (!make_queue(ports, port, index++, line_shape_of(port, line), placement, &queue,
                            error))
                return false;
            if (!port_add_line_queue(ports, port, worker, line, &queue, error))
                return false;
        }
    }
    return true;
}

static bool open_port(struct ports *ports, const struct port *port, struct queue_memory *memory,
                      int dmabuf, struct error *error) {
    struct mlx5_port *self = port->state;
    self->pair_count = port->queues;
    for (u32 line = 0; line < port->spec->schedule_count; line++)
        self->pair_count += line_has_queue(port, line) ? ports->wiring.worker_count : 0;
    self->links = wiring_map(&ports->wiring, self->pair_count * sizeof *self->links, error);
    if (!self->links || !pass_clock_on(port, error) ||
        !nic_register_packets(&self->nic, memory, dmabuf, error) ||
        !add_queues(ports, port, (struct queue_placement){memory, dmabuf}, error))
        return false;
    self->monitor = (struct monitor){port->config->name, &self->nic,  self->pair_count,
                                     self->pairs,        self->links, !self->doorbell};
    return receive_targets_create(&self->targets, &self->nic, self->pairs, port->queues, error) &&
           monitor_start(&self->monitor, error);
}

static bool mlx5_open(struct ports *ports, struct error *error) {
    const struct port *first = next_port(ports, &mlx5_driver, NULL);
    struct queue_memory *memory = &((struct mlx5_port *)first->state)->memory;
    size_t bytes = 0;
    FOR_EACH_PORT (port, ports, &mlx5_driver) {
        bytes += port->queues * queue_memory_needed(shape_of(port));
        for (u32 line = 0; line < port->spec->schedule_count; line++)
            if (line_has_queue(port, line))
                bytes +=
                    ports->wiring.worker_count * queue_memory_needed(line_shape_of(port, line));
    }
    if (!queue_memory_create(memory, uses_gpu_memory(first) ? first->device : NULL, bytes,
                             &ports->wiring, error))
        return false;
    int dmabuf = memory->on_gpu ? gpu_memory_export(memory->region) : -1;
    bool sound = true;
    FOR_EACH_PORT (port, ports, &mlx5_driver)
        sound = sound && (open_port(ports, port, memory, dmabuf, error) ||
                          fail_within(error, "port '%s'", port->config->name));
    if (dmabuf >= 0)
        close(dmabuf);
    return sound;
}

static const char *memory_in_words(const struct port *port, const struct nic *nic) {
    if (!uses_gpu_memory(port))
        return "host memory";
    return nic->by_dmabuf ? "GPU memory by dmabuf" : "GPU memory by nvidia-peermem";
}

static bool mlx5_start(struct port *port, struct error *error) {
    struct mlx5_port *self = port->state;
    struct vector rules = flow_rules_of_port(port->spec, port->index);
    self->held_before_rules = nic_held_count(&self->nic);
    bool sound = steering_install(&self->nic, &self->targets, &rules, error);
    vector_free(&rules);
    if (sound)
        log_info("port %s: %s (%s), %u queue%s, mtu %u, %s, doorbell rung by %s, %s clock%s",
                 port->config->name, self->interface.name, self->nic.name, port->queues,
                 plural(port->queues), port->mtu, memory_in_words(port, &self->nic),
                 self->doorbell ? "the workers" : "a CPU proxy",
                 self->nic.can.real_time ? "real-time" : "free-running",
                 self->nic.can.needs_inline ? ", inline headers" : "");
    return sound;
}

// Called often enough that the NIC's 32-bit count cannot go all the way round.
static void update_out_of_buffer(struct mlx5_port *self) {
    u32 count;
    if (!nic_read_out_of_buffer(&self->nic, &count))
        return;
    self->losses.out_of_buffer += count - self->out_of_buffer_read;
    self->out_of_buffer_read = count;
}

static enum port_progress mlx5_check(struct port *port, struct error *error) {
    struct mlx5_port *self = port->state;
    struct error ignored; // the last reading of the clock still serves
    update_out_of_buffer(self);
    pass_clock_on(port, &ignored);
    if (!self->monitor.failed)
        return PORT_RUNNING;
    *error = self->monitor.failure;
    return PORT_FAILED;
}

static struct mlx5_losses losses_of(const struct port *port) {
    struct mlx5_port *self = port->state;
    update_out_of_buffer(self);
    struct mlx5_losses losses = self->losses;
    for (u32 i = 0; self->links && i < self->pair_count; i++) {
        const struct mlx5_link *link = &self->links[i];
        losses.receive_failed += outside_load_u64(&link->receive.lost);
        losses.send_failed += outside_load_u64(&link->send.lost);
        losses.restarts += outside_load(&link->receive.by_host) / RECOVERY_STEPS +
                           outside_load(&link->send.by_host) / RECOVERY_STEPS;
    }
    return losses;
}

static struct port_bypass mlx5_report(const struct port *port, struct vector *samples) {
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
    struct mlx5_losses losses = losses_of(port);
    if (self->nic.counter.handle)
        port_report_loss(port, "no_buffer", losses.out_of_buffer, samples);
    port_report_loss(port, "receive_failed", losses.receive_failed, samples);
    port_report_loss(port, "send_failed", losses.send_failed, samples);
    const char *name = port->config->name;
    struct sample own[] = {{&recoveries, {name}, losses.restarts},
                           {&proxy, {name}, !self->doorbell}};
    vector_append(samples, own, sizeof own);
    port_report_gpu_memory(port, uses_gpu_memory(port), samples);
    return (struct port_bypass){0};
}

static void mlx5_stop(struct port *port) {
    struct mlx5_port *self = port->state;
    if (self->held_before_rules)
        nic_release_to(&self->nic, self->held_before_rules);
}

// The memory goes last, once no NIC can write to it.
static bool mlx5_close(struct ports *ports, struct error *error) {
    (void)error;
    struct queue_memory memory = {0};
    FOR_EACH_PORT (port, ports, &mlx5_driver) {
        struct mlx5_port *self = port->state;
        monitor_stop(&self->monitor);
        if (self->doorbell_on_gpu)
            gpu_unmap_register(self->nic.uar->reg_addr);
        nic_close(&self->nic);
        interface_close(&self->interface);
        if (self->memory.region.start)
            memory = self->memory;
        free(self->pairs);
        free(self);
        port->state = NULL;
    }
    queue_memory_free(&memory);
    return true;
}

// A queue's position lived in its worker, so the ports are opened anew, now on host memory.
static bool mlx5_recover(struct ports *ports, struct error *error) {
    struct mlx5_losses losses[MAX_PORTS];
    FOR_EACH_PORT (port, ports, &mlx5_driver) {
        losses[port->index] = losses_of(port);
        mlx5_stop(port);
    }
    mlx5_close(ports, error);
    for (struct port *port = ports->all; port < ports->all + ports->count; port++) {
        if (port->config->driver != &mlx5_driver)
            continue;
        if (!mlx5_prepare(port, error))
            return fail_within(error, "port '%s'", port->config->name);
        ((struct mlx5_port *)port->state)->losses = losses[port->index];
    }
    return mlx5_open(ports, error);
}

static bool mlx5_has_rules(const struct port *port) {
    (void)port;
    return true;
}

const struct driver mlx5_driver = {
    .name = "mlx5",
    .keys = WORDS("interface", "memory", "doorbell", "ring_size"),
    .unmatched_fate = "goes to the host",
    .read = mlx5_read,
    .describe = flow_rules_describe,
    .needs = mlx5_needs,
    .prepare = mlx5_prepare,
    .open = mlx5_open,
    .start = mlx5_start,
    .check = mlx5_check,
    .report = mlx5_report,
    .has_rules_in_device = mlx5_has_rules,
    .recover = mlx5_recover,
    .resume = mlx5_start,
    .stop = mlx5_stop,
    .close = mlx5_close,
};
