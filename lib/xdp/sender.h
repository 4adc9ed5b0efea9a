// The CPU's part in sending on an AF_XDP socket. A worker fills the TX ring. In copy mode this
// makes the system call that sends, discards the frames that cannot leave, and hands the buffers of
// both kinds back to the worker on a ring that stands in for the completion ring. In zero-copy mode
// the kernel driver reads the TX ring by itself, so this can only wake it and time it.
#pragma once

#include "lib/send_timer.h"
#include "lib/xdp/socket.h"

// Linux reads so many in one system call, in copy mode.
enum { XDP_DESCRIPTORS_A_CALL = 32 };

struct xdp_sender {
    bool zero_copy;
    u32 completed; // in zero-copy mode, the completion ring's index as last seen
    int fd;
    const u8 *umem;
    struct xsk_ring_prod *tx;
    struct xsk_ring_cons *completion;
    struct gw_ring done;
    bool discarding; // nothing may be sent until the waiting frames have been cancelled

    // The buffers of cancelled descriptors, which still take up the TX ring before `cancelled_end`.
    u64 cancelled[GW_XDP_TX_SLOTS];
    u32 cancelled_count, cancelled_end;

    struct send_timer timer;
    _Atomic u64 failures; // frames that the device dropped
};

// For copy mode. Returns whether anything moved.
bool xdp_sender_serve(struct xdp_sender *sender);

// For zero-copy mode. Returns whether the device is worth asking again at once.
bool xdp_sender_wake(struct xdp_sender *sender, struct xdp_socket *socket, bool link_up);

// Whether the device could not take the last frames, so that those behind them are stale too.
static inline bool xdp_sender_is_discarding(const struct xdp_sender *sender) {
    return sender->discarding || sender->cancelled_count;
}
