#include "daemon/ports/xdp/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/threads.h"

_Static_assert(sizeof(struct xdp_desc) == sizeof(struct granule) &&
                   offsetof(struct xdp_desc, addr) == offsetof(struct granule, low) &&
                   offsetof(struct xdp_desc, len) == offsetof(struct granule, high),
               "kernels/queues/xdp.h reads a descriptor as one granule");

int xdp_socket_open(struct xdp_socket *socket, struct umem *umem, const char *interface,
                    u32 queue) {
    // Linux publishes its position in the fill ring late, so that ring has slots to spare.
    struct xsk_umem_config umem_config = {.fill_size = 2 * XDP_QUEUE_CHUNKS,
                                          .comp_size = XDP_TX_SLOTS,
                                          .frame_size = umem->chunk_bytes};
    struct xsk_socket_config config = {
        .rx_size = XDP_QUEUE_CHUNKS,
        .tx_size = XDP_TX_SLOTS,
        .libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
        .bind_flags = XDP_USE_NEED_WAKEUP | (umem->zero_copy ? XDP_ZEROCOPY : XDP_COPY),
    };
    socket->zero_copy = umem->zero_copy;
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
static struct ring share_ring(struct wiring *wiring, struct ring ring, size_t slot_bytes) {
    char *end = (char *)ring.slots + (ring.mask + 1) * slot_bytes;
    wiring_share(wiring, ring.producer, (size_t)(end - (char *)ring.producer));
    return ring;
}

#define RING_OF(theirs) \
    ((struct ring){(theirs).producer, (theirs).consumer, (theirs).ring, (theirs).mask})

struct queue xdp_socket_export(struct xdp_socket *socket, const struct umem *umem,
                               const u8 *buffers, u32 port, struct wiring *wiring) {
    struct queue queue = {.format = QUEUE_XDP, .least_frame = ETHERNET_BYTES};
    queue.buffers_begin = (u64)buffers;
    queue.buffers_end = queue.buffers_begin + (u64)XDP_QUEUE_CHUNKS * umem->chunk_bytes;
    queue.xdp = (struct xdp_queue){.umem = (u64)umem->memory.start, .port = port};
    struct ring_set *rings = &queue.xdp.rings;
    rings->rx = share_ring(wiring, RING_OF(socket->rx), sizeof(struct xdp_desc));
    rings->tx = share_ring(wiring, RING_OF(socket->tx), sizeof(struct xdp_desc));
    rings->done = share_ring(wiring, RING_OF(socket->completion), sizeof(u64));
    rings->free = share_ring(wiring, RING_OF(socket->fill), sizeof(u64));

    for (u32 i = 0; i < XDP_QUEUE_CHUNKS; i++)
        xdp_release(&queue.xdp, i, queue.buffers_begin + (u64)i * umem->chunk_bytes);
    xsk_ring_prod__submit(&socket->fill, XDP_QUEUE_CHUNKS);
    return queue;
}

static u32 unsent(const struct xdp_socket *socket) {
    return outside_acquire(socket->tx.producer) - outside_acquire(socket->tx.consumer);
}

// In zero-copy mode the driver polls the rings by itself until it raises a flag.
static bool wake_driver(struct xdp_socket *socket, int fd) {
    bool in_flight =
        outside_acquire(socket->tx.producer) != outside_acquire(socket->completion.producer);
    if (in_flight && xsk_ring_prod__needs_wakeup(&socket->tx))
        sendto(fd, NULL, 0, MSG_DONTWAIT, NULL, 0);
    if (xsk_ring_prod__needs_wakeup(&socket->fill))
        recvfrom(fd, NULL, 0, MSG_DONTWAIT, NULL, NULL);
    return in_flight;
}

// In copy mode the call itself sends, up to 32 frames, and stops at one that the device refuses.
bool xdp_socket_wake(struct xdp_socket *socket) {
    enum { MOST_CALLS = 16 };
    int fd = xsk_socket__fd(socket->handle);
    if (socket->zero_copy)
        return wake_driver(socket, fd);
    u32 calls = 0;
    for (; calls < MOST_CALLS && unsent(socket); calls++) {
        if (sendto(fd, NULL, 0, MSG_DONTWAIT, NULL, 0) == 0 || errno == EAGAIN)
            continue;
        if (errno != EBUSY) // the link is down, and the frames wait for it
            break;
        socket->send_failures++;
    }
    return calls > 0;
}

struct xdp_statistics xdp_socket_statistics(const struct xdp_socket *socket) {
    struct xdp_statistics statistics = {0};
    socklen_t length = sizeof statistics;
    if (socket->handle)
        getsockopt(xsk_socket__fd(socket->handle), SOL_XDP, XDP_STATISTICS, &statistics, &length);
    return statistics;
}
