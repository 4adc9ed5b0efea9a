#include "daemon/ports/xdp/queue.h"

#include <fcntl.h>
#include <unistd.h>

#include "daemon/base/threads.h"
#include "daemon/ports/plain/host_end.h"

// The indices come first in a ring's mapping, and the slots last.
static void share_ring(struct queue_map *queue_map, struct ring ring, size_t slot_bytes) {
    char *end = (char *)ring.slots + (ring.mask + 1) * slot_bytes;
    queue_map_share(queue_map, ring.producer, (size_t)(end - (char *)ring.producer));
}

// The sender's counters are left alone, so that they outlast a failover, which makes new rings.
static bool start_sender(struct xdp_sender *sender, struct xdp_socket *socket,
                         struct queue_map *queue_map, struct error *error) {
    sender->fd = xsk_socket__fd(socket->handle);
    sender->tx = &socket->tx;
    sender->completion = &socket->completion;
    sender->done = host_ring_create(queue_map, XDP_TX_SLOTS, sizeof(u64), error);
    sender->discarding = false;
    sender->cancelled_count = 0;
    return sender->done.slots;
}

bool port_queue_export(struct port_queue *self, const struct umem *umem, const u8 *buffers,
                       struct queue_map *queue_map, struct queue *queue, struct error *error) {
    if (!umem->zero_copy && !start_sender(&self->sender, &self->socket, queue_map, error))
        return false;
    *queue = (struct queue){.format = QUEUE_XDP, .least_frame = ETHERNET_BYTES};
    queue->buffers_begin = (u64)buffers;
    queue->buffers_end = queue->buffers_begin + (u64)umem->queue_chunks * umem->chunk_bytes;
    queue->xdp = xdp_socket_start(&self->socket, umem, queue->buffers_begin);

    struct ring_set *rings = &queue->xdp.rings;
    share_ring(queue_map, rings->rx, sizeof(struct xdp_desc));
    share_ring(queue_map, rings->tx, sizeof(struct xdp_desc));
    share_ring(queue_map, rings->free, sizeof(u64));
    if (umem->zero_copy)
        share_ring(queue_map, rings->done, sizeof(u64));
    else
        rings->done = self->sender.done;
    return true;
}

struct closer {
    struct thread thread;
    int fd;
};

void close_socket_later(struct xdp_socket *socket, struct vector *closing) {
    int fd = socket->handle ? fcntl(xsk_socket__fd(socket->handle), F_DUPFD_CLOEXEC, 0) : -1;
    if (fd >= 0)
        vector_append(closing, &(struct closer){.fd = fd}, sizeof(struct closer));
    xdp_socket_close(socket);
}

static void *close_last_reference(void *closer) {
    close(((struct closer *)closer)->fd);
    return NULL;
}

void finish_closing_sockets(struct vector *closing) {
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
