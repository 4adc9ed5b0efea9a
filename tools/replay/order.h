// Readers take packets in any order, so of two fragments or Initials either may be the one that
// completes its message. A replay must repeat exactly, so it offers the second once the first is
// done.
#pragma once

#include "daemon/pcapfile/frame.h"

enum { REPLAY_ORDER_SLOTS = 4096 };

// Frames count from 1. Each member is the latest frame of its kind.
struct replay_order {
    bool is_parallel; // one CPU thread takes QUIC's packets in their order anyway
    u64 frames;
    struct {
        u64 fragment, initial;
    } by_addresses[REPLAY_ORDER_SLOTS];
    struct {
        u64 datagram, initial;
    } by_client[REPLAY_ORDER_SLOTS];
    // The parts of one ClientHello may come from any address and port.
    u64 initial_by_connection_id[REPLAY_ORDER_SLOTS];
};

// Takes each frame in turn. Returns how many frames must be done before it is offered.
u64 replay_order_next(struct replay_order *order, const struct frame *frame);
