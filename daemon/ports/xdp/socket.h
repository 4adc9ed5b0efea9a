// One AF_XDP socket: the four rings of one queue of one interface.
#pragma once

#include "daemon/engine/queue_map.h"
#include "daemon/ports/xdp/sender.h"

enum { XDP_RX_SLOTS = 4096 };

// A cleared one is closed.
struct xdp_socket {
    struct xsk_socket *handle;
    struct xsk_ring_cons rx, completion;
    struct xsk_ring_prod tx, fill;
    bool zero_copy;
    struct xdp_sender sender; // in copy mode
};

// All sockets share one, which starts out with the fill and completion rings of the first.
struct umem {
    struct xsk_umem *handle;
    struct region memory;
    u32 chunk_bytes;
    u32 queue_chunks; // that each socket receives into
    bool zero_copy;
};

// Returns 0 or an errno. It creates the UMEM's handle if there is none.
int xdp_socket_open(struct xdp_socket *socket, struct umem *umem, const char *interface, u32 queue);
// Linux takes some 15 ms to let go of a socket. So the first keeps a reference to it in `closing`,
// and the second drops all those at once.
void xdp_socket_close(struct xdp_socket *socket, struct vector *closing);
void xdp_sockets_release(struct vector *closing);
// After all its sockets.
void umem_close(struct umem *umem);

// Posts the socket's buffers, lets workers touch its rings, and makes `queue` the worker's end.
bool xdp_socket_export(struct xdp_socket *socket, const struct umem *umem, const u8 *buffers,
                       struct queue_map *queue_map, struct queue *queue, struct error *error);

// Makes the system calls that the rings ask for, and returns whether there was work.
bool xdp_socket_wake(struct xdp_socket *socket);

// Linux unbinds it for good when its interface leaves the namespace.
bool xdp_socket_is_bound(const struct xdp_socket *socket);

struct xdp_statistics xdp_socket_statistics(const struct xdp_socket *socket);
