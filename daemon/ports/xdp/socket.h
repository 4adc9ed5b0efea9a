// One AF_XDP socket: the four rings of one queue of one interface.
#pragma once

#include <stdatomic.h>
#include <xdp/xsk.h>

#include "daemon/engine/wiring.h"

// A stalled send ring holds half of a queue's buffers at most, which leaves the rest for traffic
// to other ports.
enum { XDP_QUEUE_CHUNKS = 4096, XDP_TX_SLOTS = XDP_QUEUE_CHUNKS / 2 };

// A cleared one is closed.
struct xdp_socket {
    struct xsk_socket *handle;
    struct xsk_ring_cons rx, completion;
    struct xsk_ring_prod tx, fill;
    bool zero_copy;
    _Atomic u64 send_failures;
};

// All sockets share one, which starts out with the fill and completion rings of the first.
struct umem {
    struct xsk_umem *handle;
    struct region memory;
    u32 chunk_bytes;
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

// Posts the socket's buffers, lets workers touch its rings, and returns the worker's end.
struct queue xdp_socket_export(struct xdp_socket *socket, const struct umem *umem,
                               const u8 *buffers, u32 port, struct wiring *wiring);

// Makes the system calls that the rings ask for, and returns whether there was work.
bool xdp_socket_wake(struct xdp_socket *socket);

struct xdp_statistics xdp_socket_statistics(const struct xdp_socket *socket);
