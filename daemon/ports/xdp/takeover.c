#include "daemon/ports/takeover.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "daemon/ports/xdp/port.h"
#include "lib/threads.h"

static struct xdp_port *state_of(const struct port *port) {
    return port->state;
}

static bool describe(const struct port *port, struct port_legacy *legacy, struct error *error) {
    const struct port_spec *config = port->config;
    if (config->driver != &xdp_driver)
        return fail(error, "its driver is %s, and only xdp ports can be taken over",
                    config->driver->name);
    if (port->link == LINK_GONE)
        return fail(error, "its interface has been removed");
    *legacy = (struct port_legacy){.queues = config->queues,
                                   .mtu = config->mtu,
                                   .mode = xdp_options_of(port)->mode,
                                   .xdp = xdp_legacy_of(state_of(port)->raw)};
    snprintf(legacy->interface, sizeof legacy->interface, "%s", config->interface);
    legacy->xdp.link = fcntl(legacy->xdp.link, F_DUPFD_CLOEXEC, 0);
    legacy->sockets = fcntl(steering_sockets(&state_of(port)->steering), F_DUPFD_CLOEXEC, 0);
    if (legacy->xdp.link >= 0 && legacy->sockets >= 0)
        return true;
    fail(error, "%s", strerror(errno));
    if (legacy->xdp.link >= 0)
        close(legacy->xdp.link);
    return false;
}

bool takeover_describe(const struct ports *ports, struct takeover *takeover, struct error *error) {
    for (*takeover = (struct takeover){0}; takeover->count < ports->count; takeover->count++) {
        const struct port *port = &ports->all[takeover->count];
        if (!describe(port, &takeover->ports[takeover->count], error)) {
            takeover_close(takeover);
            return fail_in_port(port, error);
        }
    }
    return true;
}

void takeover_close(struct takeover *takeover) {
    for (u32 i = 0; i < takeover->count; i++) {
        close(takeover->ports[i].xdp.link);
        close(takeover->ports[i].sockets);
    }
    takeover->count = 0;
}

void ports_bar(struct ports *ports) {
    FOR_EACH_PORT (port, ports, &xdp_driver) {
        state_of(port)->steering.stays_enabled = true;
        for (u32 queue = 0; queue < port->queues; queue++)
            steering_remove_socket(&state_of(port)->steering, queue);
    }
    FOR_EACH_PORT (port, ports, &xdp_driver)
        gw_xdp_settle(state_of(port)->raw);
}

void ports_finish_queues(struct ports *ports) {
    for (u32 worker = 0; worker < ports->queue_map.worker_count; worker++)
        ports->queue_map.serve(ports->queue_map.serve_context, worker);
}

static void *unbind(void *port) {
    gw_xdp_unbind(state_of(port)->raw);
    return NULL;
}

// Linux frees a socket's queue after two RCU grace periods, so all ports wait together. They do so
// on one CPU, since a callback from another would often miss a period and wait for the next.
void ports_release_queues(struct ports *ports) {
    struct error ignored;
    cpu_set_t allowed = {0}, current = {0};
    CPU_SET(sched_getcpu(), &current);
    bool confined = sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
                    sched_setaffinity(0, sizeof current, &current) == 0;
    if (!threads_run_each("gw-closer", unbind, ports->all, sizeof *ports->all, ports->count,
                          &ignored))
        FOR_EACH_PORT (port, ports, &xdp_driver)
            unbind(port);
    if (confined)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

u64 ports_count_unbound(struct ports *ports) {
    u64 count = 0;
    FOR_EACH_PORT (port, ports, &xdp_driver)
        count += steering_count_of(&state_of(port)->steering, STEERING_NO_SOCKET);
    return count;
}

void ports_set_restores(struct ports *ports, bool restores) {
    FOR_EACH_PORT (port, ports, &xdp_driver) {
        if (state_of(port)->raw)
            xdp_set_restores(state_of(port)->raw, restores);
        state_of(port)->steering.stays_enabled = !restores;
    }
}

const struct port_legacy *takeover_find(const struct takeover *takeover, const char *interface) {
    for (u32 i = 0; takeover && i < takeover->count; i++)
        if (strcmp(takeover->ports[i].interface, interface) == 0)
            return &takeover->ports[i];
    return NULL;
}

bool takeover_suits(const struct takeover *takeover, const struct spec *spec, struct error *error) {
    if (spec->port_count != takeover->count)
        return fail(error, "the number of ports has changed, which needs a restart");
    for (const struct port_spec *port = spec->ports; port < spec->ports + spec->port_count;
         port++) {
        const struct xdp_port_options *options = port->options;
        const struct port_legacy *old =
            port->driver == &xdp_driver ? takeover_find(takeover, port->interface) : NULL;
        if (!old || old->queues != port->queues || old->mtu != port->mtu ||
            old->mode != options->mode)
            return fail(error,
                        "port '%s' has another driver, interface, 'queues', 'mtu' or 'mode', which "
                        "needs a restart",
                        port->name);
    }
    return true;
}
