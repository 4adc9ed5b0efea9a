// Passes an open xdp port's interface and sockets to another port, usually in another process. The
// XDP link stays attached throughout, so the driver resets nothing and no frame gets past the
// program.
#pragma once

#include "gpuwire/raw.h"
#include "lib/interface.h"

struct xdp_legacy {
    int link;
    int native_error; // see struct gw_raw_info

    // What to restore in the end; see struct interface.
    bool was_down, channels_changed;
    u32 old_mtu, offloads_cleared;
    struct ethtool_channels old_channels;
};

// The link stays the port's.
struct xdp_legacy xdp_legacy_of(const struct gw_port *port);

// The next xdp port that this thread opens shares that link, unless `legacy` is NULL. Its
// gw_xdp_attach then only returns the link, in which the caller replaces the program.
void xdp_inherit_next(const struct xdp_legacy *legacy);

// A bound queue's socket, which stays the port's.
int xdp_socket_of(const struct gw_port *port, u32 index);

// The size of a socket's fill ring, on which both ports must agree.
u32 xdp_fill_slots(u32 buffer_count);

// Takes `fd`, which the other port has bound with the same layout in the same memory, and may still
// be using. gw_xdp_bind then carries on with it, and gw_xdp_unbind closes it. Returns 0, or an
// errno with `fd` closed.
int xdp_adopt_socket(struct gw_port *port, u32 index, const struct gw_xdp_layout *layout, int fd);

// Whether the other port's workers have left a buffer out or a send unfinished. Ask once they have
// ended; gw_xdp_bind cannot carry on with such a socket.
bool xdp_has_busy_socket(const struct gw_port *port);

// Whether closing the port restores the interface's settings. At first an heir's does not.
void xdp_set_restores(struct gw_port *port, bool restores);
