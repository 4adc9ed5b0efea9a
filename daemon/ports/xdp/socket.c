#include "daemon/ports/xdp/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/threads.h"
#include "daemon/ports/plain/host_end.h"

_Static_assert(sizeof(struct xdp_desc) == sizeof(struct vec16) &&
                   offsetof(struct xdp_desc, addr) == offsetof(struct vec16, low) &&
                   offsetof(struct xdp_desc, len) == offsetof(struct vec16, high),
               "include/gpuwire/device/xdp.h reads a descriptor as one granule");

int xdp_socket_open(struct xdp_socket *socket, struct umem *umem, const char *interface,
                    u32 queue) {
    // Linux publishes its position in the fill ring late, so that ring has slots to spare.
    struct xsk_umem_config umem_config = {.fill_size = power_of_two_from(2UL * umem->queue_chunks),
                                          .comp_size = XDP_TX_SLOTS,
                                          .frame_size = umem->chunk_bytes};
    struct xsk_socket_config config = {
        .rx_size = XDP_RX_SLOTS,
        .tx_size = XDP_TX_SLOTS,
        .libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
        .bind_flags = XDP_USE_NEED_WAKEUP | (umem->zero_copy ? XDP_ZEROCOPY : XDP_COPY),
    };
    socket->zero_copy = umem->zero_copy;
    socket->completion = (struct xsk_ring_cons){0}; // libxdp would keep a closed socket's indices
    int status = umem->handle
                     ? 0
                     : xsk_umem__create(&umem->handle, umem->memory.start, umem->memory.bytes,
                                        &socket->fill, &socket->completion, &umem_config);
    if (status == 0)
        status =
            xsk_socket__create_shared(&socket->handle, interface, queue, umem->handle, &socket->rx,
                                      &socket->tx, &socket->fill, &socket->completion, &config);
    return -status;
}

struct closer {
    struct thread thread;
    int fd;
};

void xdp_socket_close(struct xdp_socket *socket, struct vector *closing) {
    int fd = socket->handle ? fcntl(xsk_socket__fd(socket->handle), F_DUPFD_CLOEXEC, 0) : -1;
    if (fd >= 0)
        vector_append(closing, &(struct closer){.fd = fd}, sizeof(struct closer));
    xsk_socket__delete(socket->handle);
    socket->handle = NULL;
}

static void *close_last_reference(void *closer) {
    close(((struct closer *)closer)->fd);
    return NULL;
}

void xdp_sockets_release(struct vector *closing) {
    struct closer *closers = closing->data;
    size_t count = VECTOR_COUNT(closing, struct closer);
    struct error ignored;
    for (size_t i = 0; i < count; i++)
        if (!thread_start(&closers[i].thread, "gw-closer", close_last_reference, &closers[i],
                          &ignored))
            close_last_reference(&closers[i]);
    for (size_t i = 0; i < count; i++)
        thread_join(&closers[i].thread);
    vector_free(closing);
}

void umem_close(struct umem *umem) {
    xsk_umem__delete(umem->handle);
    umem->handle = NULL;
}

// The indices come first in a ring's mapping, and the slots last.
static struct ring share_ring(struct queue_map *queue_map, struct ring ring, size_t slot_bytes) {
    char *end = (char *)ring.slots + (ring.mask + 1) * slot_bytes;
    queue_map_share(queue_map, ring.producer, (size_t)(end - (char *)ring.producer));
    return ring;
}

#define RING_OF(theirs) \
    ((struct ring){(theirs).producer, (theirs).consumer, (theirs).ring, (theirs).mask})

// The sender's counts outlast a failover, which makes new rings.
static bool start_sender(struct xdp_socket *socket, struct queue_map *queue_map,
                         struct error *error) {
    struct xdp_sender *sender = &socket->sender;
    sender->fd = xsk_socket__fd(socket->handle);
    sender->tx = &socket->tx;
    sender->completion = &socket->completion;
    sender->done = host_ring_create(queue_map, XDP_TX_SLOTS, sizeof(u64), error);
    sender->discarding = false;
    sender->cancelled_count = 0;
    return sender->done.slots;
}

bool xdp_socket_export(struct xdp_socket *socket, const struct umem *umem, const u8 *buffers,
                       struct queue_map *queue_map, struct queue *queue, struct error *error) {
    if (!socket->zero_copy && !start_sender(socket, queue_map, error))
        return false;
    *queue = (struct queue){.format = QUEUE_XDP, .least_frame = ETHERNET_BYTES};
    queue->buffers_begin = (u64)buffers;
    queue->buffers_end = queue->buffers_begin + (u64)umem->queue_chunks * umem->chunk_bytes;
    queue->xdp = (struct xdp_queue){.umem = (u64)umem->memory.start};
    struct ring_set *rings = &queue->xdp.rings;
    rings->rx = share_ring(queue_map, RING_OF(socket->rx), sizeof(struct xdp_desc));
    rings->tx = share_ring(queue_map, RING_OF(socket->tx), sizeof(struct xdp_desc));
    rings->done = socket->zero_copy
                      ? share_ring(queue_map, RING_OF(socket->completion), sizeof(u64))
                      : socket->sender.done;
    rings->free = share_ring(queue_map, RING_OF(socket->fill), sizeof(u64));

    for (u32 i = 0; i < umem->queue_chunks; i++)
        xdp_release(&queue->xdp, i, queue->buffers_begin + (u64)i * umem->chunk_bytes);
    xsk_ring_prod__submit(&socket->fill, umem->queue_chunks);
    return true;
}

// In zero-copy mode the driver polls the rings by itself until it raises a flag.
static bool wake_driver(struct xdp_socket *socket, int fd) {
    bool in_flight = sys_acquire(socket->tx.producer) != sys_acquire(socket->completion.producer);
    if (in_flight && xsk_ring_prod__needs_wakeup(&socket->tx))
        sendto(fd, NULL, 0, MSG_DONTWAIT, NULL, 0);
    if (xsk_ring_prod__needs_wakeup(&socket->fill))
        recvfrom(fd, NULL, 0, MSG_DONTWAIT, NULL, NULL);
    return in_flight;
}

bool xdp_socket_wake(struct xdp_socket *socket) {
    return socket->zero_copy ? wake_driver(socket, xsk_socket__fd(socket->handle))
                             : xdp_sender_serve(&socket->sender);
}

bool xdp_socket_is_bound(const struct xdp_socket *socket) {
    return recvfrom(xsk_socket__fd(socket->handle), NULL, 0, MSG_DONTWAIT, NULL, NULL) == 0 ||
           errno != ENXIO;
}

struct xdp_statistics xdp_socket_statistics(const struct xdp_socket *socket) {
    struct xdp_statistics statistics = {0};
    socklen_t length = sizeof statistics;
    if (socket->handle)
        getsockopt(xsk_socket__fd(socket->handle), SOL_XDP, XDP_STATISTICS, &statistics, &length);
    return statistics;
}
