#include "lib/xdp/socket.h"

#include <errno.h>
#include <sys/socket.h>

_Static_assert(sizeof(struct xdp_desc) == sizeof(struct vec16) &&
                   offsetof(struct xdp_desc, addr) == offsetof(struct vec16, low) &&
                   offsetof(struct xdp_desc, len) == offsetof(struct vec16, high),
               "include/gpuwire/device/xdp.h reads a descriptor as one vec16");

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

void xdp_socket_close(struct xdp_socket *socket) {
    xsk_socket__delete(socket->handle);
    socket->handle = NULL;
}

void umem_close(struct umem *umem) {
    xsk_umem__delete(umem->handle);
    umem->handle = NULL;
}

#define RING_OF(theirs)                           \
    ((struct ring){.producer = (theirs).producer, \
                   .consumer = (theirs).consumer, \
                   .slots = (theirs).ring,        \
                   .mask = (theirs).mask})

struct xdp_queue xdp_socket_start(struct xdp_socket *socket, const struct umem *umem, u64 buffers) {
    struct xdp_queue queue = {.rings = {.rx = RING_OF(socket->rx),
                                        .tx = RING_OF(socket->tx),
                                        .done = RING_OF(socket->completion),
                                        .free = RING_OF(socket->fill)},
                              .umem = (u64)umem->memory.start};
    for (u32 i = 0; i < umem->queue_chunks; i++)
        xdp_release(&queue, i, buffers + (u64)i * umem->chunk_bytes);
    xsk_ring_prod__submit(&socket->fill, umem->queue_chunks);
    return queue;
}

bool xdp_socket_wake(struct xdp_socket *socket) {
    int fd = xsk_socket__fd(socket->handle);
    bool in_flight = sys_acquire(socket->tx.producer) != sys_acquire(socket->completion.producer);
    if (in_flight && xsk_ring_prod__needs_wakeup(&socket->tx))
        sendto(fd, NULL, 0, MSG_DONTWAIT, NULL, 0);
    if (xsk_ring_prod__needs_wakeup(&socket->fill))
        recvfrom(fd, NULL, 0, MSG_DONTWAIT, NULL, NULL);
    return in_flight;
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
