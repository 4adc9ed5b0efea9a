// One AF_XDP socket: the four rings of one queue of one interface.
#pragma once

#include <xdp/xsk.h>

#include "gpuwire/device/xdp.h"
#include "lib/region.h"

enum { XDP_RX_SLOTS = 4096, XDP_TX_SLOTS = 2048 };

// A zeroed struct is closed.
struct xdp_socket {
    struct xsk_socket *handle;
    struct xsk_ring_cons rx, completion;
    struct xsk_ring_prod tx, fill;
    bool zero_copy;
};

// All sockets share one UMEM, which is created with the fill and completion rings of the first.
struct umem {
    struct xsk_umem *handle;
    struct region memory;
    u32 chunk_bytes;
    u32 queue_chunks; // receive buffers for each socket
    bool zero_copy;
};

// Returns 0 or an errno. It creates the UMEM's handle if there is none.
int xdp_socket_open(struct xdp_socket *socket, struct umem *umem, const char *interface, u32 queue);
void xdp_socket_close(struct xdp_socket *socket);
// Close the UMEM's sockets first.
void umem_close(struct umem *umem);

// Posts the chunks from `buffers` on to the fill ring, and returns the rings for device code.
struct xdp_queue xdp_socket_start(struct xdp_socket *socket, const struct umem *umem, u64 buffers);
// In zero-copy mode the kernel driver polls the rings by itself until it raises a need-wakeup flag.
// This wakes it if so, and returns whether frames are being sent.
bool xdp_socket_wake(struct xdp_socket *socket);

// Linux unbinds a socket for good when its interface leaves the network namespace.
bool xdp_socket_is_bound(const struct xdp_socket *socket);

struct xdp_statistics xdp_socket_statistics(const struct xdp_socket *socket);
