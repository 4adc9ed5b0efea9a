// Carries on with the old daemon's AF_XDP sockets in an upgrade. Linux frees the queue of a closed
// socket only after two RCU grace periods, and the packets of that time would be lost.
#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "daemon/ports/takeover.h"
#include "daemon/ports/xdp/port.h"

static u32 checksum_layout(const struct ports *ports) {
    const u8 *pool = ports->pool.start;
    uLong checksum = 0;
    for (const struct port *port = ports->all; port < ports->all + ports->count; port++) {
        const struct xdp_port *self = port->state;
        for (const struct gw_xdp_layout *queue = self->layouts;
             queue < self->layouts + port->queues; queue++) {
            u64 facts[] = {ports->pool.bytes,
                           port->interface_index,
                           self->jumbo,
                           GW_XDP_RX_SLOTS,
                           GW_XDP_TX_SLOTS,
                           xdp_fill_slots(queue->buffer_count),
                           (u8 *)queue->umem - pool,
                           queue->umem_bytes,
                           (u8 *)queue->buffers - pool,
                           queue->buffer_count,
                           queue->buffer_bytes,
                           queue->chunk_bytes};
            checksum = crc32_z(checksum, (const u8 *)facts, sizeof facts);
        }
    }
    return checksum;
}

static void say_why_not(const char *cause) {
    log_info("binding new AF_XDP sockets, since %s", cause);
}

void ports_describe_sockets(const struct ports *ports, struct passed_sockets *sockets) {
    *sockets = (struct passed_sockets){.pool = ports->pool_file};
    if (ports->pool_file < 0)
        return;
    sockets->layout = checksum_layout(ports);
    for (const struct port *port = ports->all; port < ports->all + ports->count; port++)
        for (u32 queue = 0; queue < port->queues; queue++)
            sockets->fds[sockets->count++] =
                xdp_socket_of(((const struct xdp_port *)port->state)->raw, queue);
}

// Returns whether it has adopted all. The sockets before `*taken` are no longer the caller's.
static bool adopt_all(struct ports *ports, const struct passed_sockets *sockets, u32 *taken) {
    if (checksum_layout(ports) != sockets->layout) {
        say_why_not("the buffers lie differently in memory");
        return false;
    }
    FOR_EACH_PORT (port, ports, &xdp_driver) {
        struct xdp_port *self = port->state;
        for (u32 queue = 0; queue < port->queues; queue++) {
            int cause =
                xdp_adopt_socket(self->raw, queue, &self->layouts[queue], sockets->fds[(*taken)++]);
            if (cause) {
                say_why_not(cause == EBUSY ? "Linux can pass them on only from 6.4"
                                           : strerror(cause));
                ports_release_queues(ports);
                return false;
            }
        }
    }
    return true;
}

bool ports_adopt_sockets(struct ports *ports, const struct passed_sockets *sockets,
                         struct error *error) {
    u32 taken = 0;
    if (!sockets->count) {
        say_why_not("the buffers could not be put in shared memory");
        return true;
    }
    buffers_assign(ports);
    if (adopt_all(ports, sockets, &taken)) {
        close(ports->pool_file);
        ports->pool_file = sockets->pool;
        return region_replace(ports->pool, sockets->pool, error);
    }
    while (taken < sockets->count)
        close(sockets->fds[taken++]);
    close(sockets->pool);
    return true;
}

// It is not known which buffers a busy socket lacks, so new sockets start with all of them.
void ports_check_adopted(struct ports *ports) {
    FOR_EACH_PORT (port, ports, &xdp_driver) {
        if (xdp_has_busy_socket(((struct xdp_port *)port->state)->raw)) {
            say_why_not("the old daemon has left packets unfinished");
            ports_release_queues(ports);
            return;
        }
    }
}
