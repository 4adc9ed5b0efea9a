// The CPU's part in sending on an AF_XDP socket in copy mode. A worker fills the TX ring. This
// makes the system call that sends, discards the frames that cannot leave, and hands the buffers of
// both kinds back to the worker on a ring that stands in for the completion ring.
#pragma once

#include "daemon/ports/send_timer.h"
#include "lib/xdp/socket.h"

struct xdp_sender {
    int fd;
    struct xsk_ring_prod *tx;
    struct xsk_ring_cons *completion;
    struct ring done;
    bool discarding; // nothing may be sent until the waiting frames have been cancelled

    // The buffers of cancelled descriptors, which still take up the TX ring before `cancelled_end`.
    u64 cancelled[XDP_TX_SLOTS];
    u32 cancelled_count, cancelled_end;

    struct send_timer timer;
    _Atomic u64 failures; // frames that the device dropped
};

// Returns whether anything moved.
bool xdp_sender_serve(struct xdp_sender *sender);
