// One AF_XDP socket: the four rings of one queue of one interface.
#pragma once

#include <xdp/xsk.h>

#include "gpuwire/raw.h"
#include "lib/region.h"
#include "lib/short_names.h"

// Multi-buffer, from Linux 6.6. Older headers lack the names.
#ifndef XDP_USE_SG
#define XDP_USE_SG (1 << 4)
#define XDP_PKT_CONTD (1 << 0)
#endif

// Each socket has a UMEM of its own. Linux keeps a record of every chunk of a UMEM for each socket
// that shares it, so one UMEM for all would cost the square of their number. UMEMs may overlap,
// which lets one socket send what another has received.
struct xdp_socket_config {
    const char *interface;
    u32 queue;
    struct region umem; // of whole pages
    u32 chunk_bytes;
    u32 buffer_count; // that it receives into
    u32 buffer_bytes; // a whole number of chunks; Linux receives into the first
    bool zero_copy;
    bool multi_buffer;
};

enum { XDP_RINGS = 4 };

// A zeroed struct is closed.
struct xdp_socket {
    struct xdp_socket_config config;
    bool is_open, is_started;
    int fd;
    struct xsk_ring_cons rx, completion;
    struct xsk_ring_prod tx, fill;

    // libxdp's objects, for a socket that was opened here. An adopted one has `mappings` instead.
    struct xsk_umem *umem;
    struct xsk_socket *handle;
    struct region mappings[XDP_RINGS];

    // An adopted socket's counts do not begin at 0.
    u32 arrived_at_start;
    u64 lost_at_start;
};

// Returns 0, or an errno with the socket closed.
int xdp_socket_open(struct xdp_socket *socket, const struct xdp_socket_config *config);
// Takes `fd`, a socket that another process has opened with this configuration and may still be
// using, and maps its rings. It returns as xdp_socket_open does. Before 6.4, Linux answers EBUSY.
int xdp_socket_adopt(struct xdp_socket *socket, const struct xdp_socket_config *config, int fd);
void xdp_socket_close(struct xdp_socket *socket);

// Whether Linux has all the buffers, and every send has been completed and reclaimed.
bool xdp_socket_is_idle(const struct xdp_socket *socket);

// Returns the rings for device code. A new socket first gets the buffers from `buffers` on. An
// adopted one must be idle, and its earlier user gone.
struct gw_xdp_queue xdp_socket_start(struct xdp_socket *socket, u64 buffers);

// In zero-copy mode the kernel driver polls the rings by itself until it raises a need-wakeup flag.
// This wakes it if so, and returns whether frames are being sent.
bool xdp_socket_wake(struct xdp_socket *socket);

// Linux unbinds a socket for good when its interface leaves the network namespace.
bool xdp_socket_is_bound(const struct xdp_socket *socket);

// Both count from xdp_socket_start: the descriptors that Linux has delivered, modulo 2^32, and the
// frames for which it had no buffer or no slot.
u32 xdp_socket_count_arrived(const struct xdp_socket *socket);
u64 xdp_socket_count_lost(const struct xdp_socket *socket);
