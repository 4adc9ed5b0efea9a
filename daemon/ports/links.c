#include "daemon/ports/links.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "daemon/ports/driver.h"
#include "kernels/net/ethernet.h"

void port_note_link(struct port *port, enum link_state link) {
    const char *name = port->config->name;
    if (link == port->link)
        return;
    if (link == LINK_UP)
        log_event("link_up", "port %s: the link is up", name);
    else if (link == LINK_DOWN)
        log_alarm("link_down", "port %s: the link is down", name);
    else
        log_alarm("interface_removed", "port %s: %s has been removed", name, port->interface_name);
    port->link = link;
}

struct mnl_socket *link_events_open(struct error *error) {
    struct mnl_socket *events = mnl_socket_open2(NETLINK_ROUTE, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (events && mnl_socket_bind(events, RTMGRP_LINK, MNL_SOCKET_AUTOPID) == 0)
        return events;
    fail(error, "cannot subscribe to netlink's link events: %s", strerror(errno));
    if (events)
        mnl_socket_close(events);
    return NULL;
}

// With the family AF_BRIDGE, the same message means only that the interface has left a bridge.
static int on_message(const struct nlmsghdr *message, void *context) {
    struct ports *ports = context;
    const struct ifinfomsg *link = mnl_nlmsg_get_payload(message);
    if (message->nlmsg_type != RTM_DELLINK || mnl_nlmsg_get_payload_len(message) < sizeof *link ||
        link->ifi_family != AF_UNSPEC)
        return MNL_CB_OK;
    for (struct port *port = ports->all; port < ports->all + ports->count; port++)
        if (port->interface_index == (u32)link->ifi_index)
            port_note_link(port, LINK_GONE);
    return MNL_CB_OK;
}

// Events are lost when the socket overflows. A driver that a removal harms checks for that itself.
void link_events_read(struct mnl_socket *events, struct ports *ports) {
    enum { MAX_MESSAGES = 64, BUFFER_BYTES = 32 * 1024 };
    _Alignas(struct nlmsghdr) char buffer[BUFFER_BYTES];
    for (u32 i = 0; i < MAX_MESSAGES; i++) {
        ssize_t length = mnl_socket_recvfrom(events, buffer, sizeof buffer);
        if (length > 0)
            mnl_cb_run(buffer, (size_t)length, 0, 0, on_message, ports);
        else if (errno == EAGAIN)
            return;
    }
}

// An interface's MTU may exceed its port's if it did so from the start, since the spec chose that.
static bool mtu_fits(const struct port *port, struct error *error) {
    if (port->interface_mtu <= max_u32(port->mtu, port->first_interface_mtu))
        return port_check_pages(port, &port->spec->ports[port->index], error);
    return fail(error, "%s has MTU %u, but the port carries only %u; lower the MTU, or %s",
                port->interface_name, port->interface_mtu, port->mtu,
                port->config->mtu ? "raise the port's 'mtu' and restart"
                                  : "restart with a port that carries it");
}

static void note_mtu(struct port *port, u32 mtu) {
    struct error cause;
    if (mtu == port->interface_mtu)
        return;
    port->interface_mtu = mtu;
    port->mtu = min_u32(mtu, port->max_mtu);
    if (mtu_fits(port, &cause))
        log_event("mtu_changed", "port %s: the MTU is now %u", port->config->name, port->mtu);
    else
        log_alarm("mtu_changed", "port %s: %s", port->config->name, cause.text);
}

// IFF_RUNNING follows the carrier up to a second late, so ethtool is asked first.
static bool has_carrier(int socket, struct ifreq request) {
    struct ethtool_value carrier = {.cmd = ETHTOOL_GLINK};
    request.ifr_data = (void *)&carrier;
    if (ioctl(socket, SIOCETHTOOL, &request) == 0)
        return carrier.data;
    return ioctl(socket, SIOCGIFFLAGS, &request) == 0 && request.ifr_flags & IFF_RUNNING;
}

// Finds the interface by its index, which survives a rename.
static void read_interface_state(struct port *port, int socket) {
    struct ifreq request = {.ifr_ifindex = (int)port->interface_index};
    if (ioctl(socket, SIOCGIFNAME, &request) != 0) {
        port_note_link(port, LINK_GONE);
        return;
    }
    port_note_link(port, has_carrier(socket, request) && !port->device_down ? LINK_UP : LINK_DOWN);
    if (ioctl(socket, SIOCGIFMTU, &request) == 0)
        note_mtu(port, (u32)request.ifr_mtu);
}

// Linux unbinds the sockets of an interface that is removed, and running workers cannot adopt new
// rings. So if another interface takes the port's name, the daemon must restart.
static bool follow_interface(struct port *port, int socket, struct error *error) {
    struct ifreq named = {0};
    if (port->link != LINK_GONE)
        read_interface_state(port, socket);
    snprintf(named.ifr_name, sizeof named.ifr_name, "%s", port->interface_name);
    if (ioctl(socket, SIOCGIFINDEX, &named) != 0 ||
        (port->link != LINK_GONE && (u32)named.ifr_ifindex == port->interface_index))
        return true;
    return fail(error, "port '%s': %s is back, and needs a restart", port->config->name,
                port->interface_name);
}

static bool any_pipeline_has_both_links(const struct ports *ports) {
    const struct spec *spec = ports->all[0].spec;
    for (u32 i = 0; i < spec->pipeline_count; i++) {
        u32 forward = spec->program->pipelines[i].forward;
        u32 from = spec->pipelines[i].from;
        u32 to = forward ? PROGRAM_AT(spec->program, struct forward_options, forward)->port : from;
        if ((forward || spec->ports[from].responds) && ports->all[from].link == LINK_UP &&
            ports->all[to].link == LINK_UP)
            return true;
    }
    return false;
}

// Publishes the ports' states to the workers. Reading a capture file pauses for a link that is
// down, but only if no pipeline can carry traffic meanwhile.
static void tell_workers(const struct ports *ports) {
    struct port_states *states = ports->states;
    bool files_wait = !any_pipeline_has_both_links(ports);
    bool changed = false;
    for (const struct port *port = ports->all; port < ports->all + ports->count; port++) {
        bool down = port->link != LINK_UP;
        struct port_state state = {.mtu = port->mtu,
                                   .link_down = down && !port->refuses_when_down,
                                   .holds_back = down && files_wait && port->config->is_egress};
        changed |= memcmp(&states->ports[port->index], &state, sizeof state) != 0;
        states->ports[port->index] = state;
    }
    sys_release_fence();
    sys_store(&states->serial, states->serial + changed);
}

bool links_share(struct ports *ports, struct error *error) {
    struct queue_map *queue_map = &ports->queue_map;
    ports->states = queue_map_map(queue_map, sizeof *ports->states, error);
    for (u32 worker = 0; ports->states && worker < queue_map->worker_count; worker++) {
        struct worker_config *config = &queue_map->configs[worker];
        config->port_states = ports->states;
        for (u32 i = 0; i < config->queue_count; i++)
            config->queues[i].holds_back = true;
    }
    return ports->states;
}

bool links_update(struct ports *ports, int socket, struct error *error) {
    bool ok = true;
    for (struct port *port = ports->all; ok && port < ports->all + ports->count; port++) {
        if (port->interface_index)
            ok = follow_interface(port, socket, error);
        else
            port_note_link(port, port->device_down ? LINK_DOWN : LINK_UP);
    }
    tell_workers(ports);
    return ok;
}

void port_note_stall(struct port *port, bool stalled) {
    const char *name = port->config->name;
    if (stalled && !port->stalled)
        log_alarm("send_stalled", "port %s: the device takes no frames", name);
    else if (!stalled && port->stalled && port->link == LINK_UP)
        log_event("send_resumed", "port %s: the device takes frames again", name);
    port->stalled = stalled;
}

static bool port_is_healthy(const struct port *port, struct error *error) {
    if (port->link == LINK_GONE)
        return fail(error, "its interface has been removed");
    if (port->link == LINK_DOWN)
        return fail(error, "the link is down");
    if (port->stalled)
        return fail(error, "the device takes no frames");
    return mtu_fits(port, error);
}

bool links_are_healthy(const struct ports *ports, struct error *error) {
    for (const struct port *port = ports->all; port < ports->all + ports->count; port++)
        if (!port_is_healthy(port, error))
            return fail_in_port(port, error);
    return true;
}

void port_report_link(const struct port *port, struct vector *samples) {
    static const struct metric metric = {
        "port_link_up", "1 while a port's link is up.", "ports/*/link_up", {"port"}, true};
    samples_add(samples, &metric, port->link == LINK_UP, port->config->name, NULL);
}
