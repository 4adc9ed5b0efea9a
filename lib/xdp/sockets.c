// Opens, serves and closes an xdp port's AF_XDP sockets.
#include <errno.h>
#include <fcntl.h>
#include <linux/if_ether.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "lib/xdp/port.h"
#include "lib/xdp_legacy.h"

// In zero-copy mode Intel's drivers do not pad a short frame, which their NICs need.
enum { LEAST_UNPADDED_FRAME = 18 };

u64 xdp_lost_for_no_buffer(const struct gw_port *port) {
    const struct xdp_state *self = port->state;
    u64 lost = self->no_buffer_before;
    for (u32 queue = 0; self->queues && queue < port->queues; queue++)
        lost += xdp_socket_count_lost(&self->queues[queue].socket);
    return lost;
}

static void *close_last_reference(void *argument) {
    int *fd = argument;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    return NULL;
}

// Linux takes some 15 ms to release a socket. So a last reference to each is kept, and all those
// references are dropped in parallel.
void gw_xdp_unbind(struct gw_port *port) {
    struct xdp_state *self = port->state;
    int references[GW_MAX_QUEUES];
    u32 count = 0;
    self->no_buffer_before = xdp_lost_for_no_buffer(port);
    for (u32 queue = 0; self->queues && queue < port->queues; queue++) {
        struct xdp_socket *socket = &self->queues[queue].socket;
        if (socket->is_open)
            references[count++] = fcntl(socket->fd, F_DUPFD_CLOEXEC, 0);
        xdp_socket_close(socket);
    }
    struct error ignored;
    if (!threads_run_each("gw-closer", close_last_reference, references, sizeof(int), count,
                          &ignored))
        for (u32 i = 0; i < count; i++)
            close_last_reference(&references[i]);
}

static const char *bind_remedy(const struct xdp_socket_config *config, int cause) {
    if (cause == ENOBUFS)
        return "; run with CAP_IPC_LOCK, or raise the locked-memory limit";
    if (cause == ENOMEM)
        return "; Linux is short of memory, so lower 'queues'";
    if (cause == EBUSY)
        return "; another process has an AF_XDP socket there";
    if (cause == EAFNOSUPPORT)
        return "; this kernel lacks CONFIG_XDP_SOCKETS";
    return config->zero_copy ? "; its driver refuses zero copy, so leave 'mode' out" : "";
}

// Linux frees a queue some time after its last socket has closed, and a driver may restart the
// queue for that. Returns 0 or an errno.
static int bind_when_free(const struct gw_raw_host *host, struct xdp_socket *socket,
                          const struct xdp_socket_config *config) {
    u64 deadline = monotonic_ns() + 3 * NS_PER_S;
    for (;;) {
        if (host->keep_alive)
            host->keep_alive();
        int cause = xdp_socket_open(socket, config);
        if (cause != EBUSY || monotonic_ns() > deadline)
            return cause;
        sleep_ns(NS_PER_MS);
    }
}

static bool fail_for_multi_buffer(const struct gw_port *port, struct error *error) {
    struct utsname kernel = {0};
    uname(&kernel);
    return fail(error,
                "MTU %u takes AF_XDP multi-buffer, which came with Linux 6.6, and Linux %s refuses "
                "it; update Linux, or set 'mtu' on the port to %d or less, and on the peers too",
                port->mtu, kernel.release, GW_XDP_MAX_CHUNK_MTU);
}

static struct xdp_socket_config config_of(const struct gw_port *port, u32 index,
                                          const struct gw_xdp_layout *layout) {
    const struct xdp_state *self = port->state;
    return (struct xdp_socket_config){.interface = port->interface_name,
                                      .queue = index,
                                      .umem = {layout->umem, layout->umem_bytes},
                                      .chunk_bytes = layout->chunk_bytes,
                                      .buffer_count = layout->buffer_count,
                                      .buffer_bytes = layout->buffer_bytes,
                                      .multi_buffer = self->jumbo};
}

int xdp_socket_of(const struct gw_port *port, u32 index) {
    return ((const struct xdp_state *)port->state)->queues[index].socket.fd;
}

int xdp_adopt_socket(struct gw_port *port, u32 index, const struct gw_xdp_layout *layout, int fd) {
    struct xdp_socket_config config = config_of(port, index, layout);
    return xdp_socket_adopt(&((struct xdp_state *)port->state)->queues[index].socket, &config, fd);
}

bool xdp_has_busy_socket(const struct gw_port *port) {
    const struct xdp_state *self = port->state;
    bool busy = false;
    for (const struct xdp_port_queue *queue = self->queues; queue < self->queues + port->queues;
         queue++)
        busy |= queue->socket.is_open && !xdp_socket_is_idle(&queue->socket);
    return busy;
}

// Once one queue has refused zero copy, the later ones are not asked.
static bool open_socket(const struct gw_port *port, u32 index, const struct gw_xdp_layout *layout,
                        const struct gw_raw_host *host, struct error *error) {
    struct xdp_state *self = port->state;
    struct xdp_socket *socket = &self->queues[index].socket;
    enum gw_xdp_mode mode = port->config.mode;
    struct xdp_socket_config config = config_of(port, index, layout);
    config.zero_copy = index ? self->queues[index - 1].socket.config.zero_copy
                             : mode != GW_XDP_COPY && !self->native_error;
    int cause = bind_when_free(host, socket, &config);
    if (cause && cause != EBUSY && config.zero_copy && mode == GW_XDP_AUTO) {
        config.zero_copy = false;
        cause = bind_when_free(host, socket, &config);
    }
    if (cause == EINVAL && self->jumbo && !config.zero_copy)
        return fail_for_multi_buffer(port, error);
    return !cause || fail(error, "cannot bind an AF_XDP socket to queue %u of %s: %s%s", index,
                          config.interface, strerror(cause), bind_remedy(&config, cause));
}

// The indices come first in a ring's mapping, and the slots last.
static bool share_ring(const struct gw_raw_host *host, struct gw_ring shared, size_t slot_bytes) {
    size_t page = (size_t)getpagesize();
    u64 begin = (u64)shared.producer / page * page;
    u64 end = (u64)shared.slots + (shared.mask + 1) * slot_bytes;
    return host->share(host->context, (void *)begin, round_up(end - begin, page));
}

static bool share_rings(const struct gw_raw_host *host, const struct gw_ring_set *rings,
                        bool zero_copy) {
    return share_ring(host, rings->rx, sizeof(struct xdp_desc)) &&
           share_ring(host, rings->tx, sizeof(struct xdp_desc)) &&
           share_ring(host, rings->free, sizeof(u64)) &&
           (!zero_copy || share_ring(host, rings->done, sizeof(u64)));
}

// The sender's counters are left alone, so that they outlast gw_xdp_unbind.
static bool start_sender(struct xdp_sender *sender, struct xdp_socket *socket,
                         struct gw_ring_set *rings, const struct gw_raw_host *host,
                         struct error *error) {
    sender->zero_copy = socket->config.zero_copy;
    sender->fd = socket->fd;
    sender->umem = socket->config.umem.start;
    sender->tx = &socket->tx;
    sender->completion = &socket->completion;
    sender->discarding = false;
    sender->cancelled_count = 0;
    sender->completed = sys_acquire(socket->completion.consumer);
    if (sender->zero_copy)
        return true;
    struct gw_ring *done = &sender->done;
    *done = host_map_ring(host, GW_XDP_TX_SLOTS, sizeof(u64), error);
    if (!done->slots)
        return false;
    *done->producer = *done->consumer = done->next = done->published = sender->completed;
    rings->done = *done;
    return true;
}

int gw_xdp_bind(struct gw_port *port, uint32_t index, const struct gw_xdp_layout *layout,
                const struct gw_raw_host *host, struct gw_raw_queue *queue) {
    struct xdp_state *self = port->state;
    struct xdp_port_queue *own = &self->queues[index];
    struct error *error = last_error();
    if (!own->socket.is_open && !open_socket(port, index, layout, host, error))
        return -1;
    bool zero_copy = own->socket.config.zero_copy;
    u64 buffers = (u64)layout->buffers;
    *queue = (struct gw_raw_queue){
        .format = GW_FORMAT_XDP,
        .least_frame = zero_copy ? LEAST_UNPADDED_FRAME : ETH_HLEN,
        .longest_frame = self->jumbo ? MAX_JUMBO_FRAME : layout->buffer_bytes,
        .buffers_begin = buffers,
        .buffers_end = buffers + (u64)layout->buffer_count * layout->buffer_bytes,
        .xdp = xdp_socket_start(&own->socket, buffers)};
    bool ok = (self->jumbo || share_rings(host, &queue->xdp.rings, zero_copy)) &&
              start_sender(&own->sender, &own->socket, &queue->xdp.rings, host, error) &&
              (!self->jumbo ||
               multi_buffer_start(&own->multi_buffer, &own->socket, &queue->xdp, host, error));
    return ok ? own->sender.fd : -1;
}

static bool serve_socket(struct xdp_port_queue *queue, bool link_up) {
    return queue->sender.zero_copy ? xdp_sender_wake(&queue->sender, &queue->socket, link_up)
                                   : xdp_sender_serve(&queue->sender);
}

bool gw_xdp_serve(struct gw_port *port, uint32_t index, bool link_up) {
    enum { MOST_SENDING_TURNS = 32 };
    struct xdp_state *self = port->state;
    struct xdp_port_queue *queue = &self->queues[index];
    if (!self->jumbo)
        return serve_socket(queue, link_up);
    bool worked = false;
    bool sent = true;
    for (u32 turn = 0; sent && turn < MOST_SENDING_TURNS; turn++) {
        sent = multi_buffer_send(&queue->multi_buffer, &queue->sender);
        worked |= serve_socket(queue, link_up) || sent;
    }
    return multi_buffer_receive(&queue->multi_buffer) || worked;
}

void gw_xdp_settle(struct gw_port *port) {
    const struct xdp_state *self = port->state;
    u64 deadline = monotonic_ns() + 200 * NS_PER_MS;
    for (u32 queue = 0; self->jumbo && queue < port->queues; queue++)
        while (self->queues[queue].socket.is_open && monotonic_ns() < deadline &&
               multi_buffer_has_arrivals(&self->queues[queue].multi_buffer))
            sleep_ns(NS_PER_MS);
}

uint32_t gw_xdp_count_arrived(const struct gw_port *port) {
    const struct xdp_state *self = port->state;
    u32 arrived = 0;
    for (u32 queue = 0; queue < port->queues; queue++)
        arrived += self->jumbo ? multi_buffer_count_arrived(&self->queues[queue].multi_buffer)
                               : xdp_socket_count_arrived(&self->queues[queue].socket);
    return arrived;
}
