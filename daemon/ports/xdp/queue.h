// One queue of an xdp port: its socket, and the worker's end of it.
#pragma once

#include "daemon/engine/queue_map.h"
#include "daemon/ports/xdp/sender.h"

struct port_queue {
    struct xdp_socket socket;
    struct xdp_sender sender; // used in copy mode only
};

// Posts the socket's buffers, shares its rings with the workers, and fills in `queue` for one.
bool port_queue_export(struct port_queue *self, const struct umem *umem, const u8 *buffers,
                       struct queue_map *queue_map, struct queue *queue, struct error *error);

// Linux takes some 15 ms to release a socket. So close_socket_later keeps a last reference to it in
// `closing`, and finish_closing_sockets drops all those references in parallel.
void close_socket_later(struct xdp_socket *socket, struct vector *closing);
void finish_closing_sockets(struct vector *closing);
