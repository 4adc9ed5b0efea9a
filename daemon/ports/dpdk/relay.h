// Moves mbufs between one of a device's queue pairs and a worker's plain queue, without a copy.
//
// An mbuf has one owner at a time. The worker has it from the offer until it releases it, or puts
// it on a send ring. Once a device has taken it, the driver frees it; the relay then blanks its
// descriptor, so that the worker finds no owner to release it to. All of a worker's relays run on
// one thread.
#pragma once

#include <stdatomic.h>

#include "daemon/ports/dpdk/pool.h"
#include "daemon/ports/plain/host_end.h"
#include "lib/send_timer.h"

enum { DEVICE_RX_SLOTS = 2048, DEVICE_TX_SLOTS = 1024, RELAY_RX_SLOTS = 1024 };

// The send ring holds a full receive ring, and as much again that waits for the device.
enum { RELAY_TX_SLOTS = 2 * RELAY_RX_SLOTS };

struct __attribute__((aligned(128))) relay {
    struct host_end end;
    struct rte_mempool *pool;        // with `external`, only for frames of other drivers
    const struct external *external; // NULL unless frames are received there
    struct gw_dma_range dma; // all the pools, and the bounce slots for frames of other drivers
    u32 frame_bytes;
    u16 device, queue; // DPDK's numbers
    u32 port;          // the index in the spec
    bool needs_link;   // the driver's bursts are safe only while its link is up
    atomic_bool open;
    _Atomic u32 sequence;  // odd during relay_serve
    atomic_bool link_down; // written by the supervisor
    struct send_timer timer;
    _Atomic u64 too_big, no_buffer; // frames lost here
};

// The most mbufs of one relay that can be out at once, if it may forward to that many dpdk ports.
u32 relay_mbufs_in_use(u32 egress_ports, u32 held_by_worker);

bool device_has_link(u16 device);

// Receives and sends once. Returns whether anything moved.
bool relay_serve(struct relay *relay);

// Waits for a relay_serve that is under way. Later ones see what the caller has written.
void relay_synchronize(const struct relay *relay);

// Once this returns, no more frames are offered.
void relay_stop(struct relay *relay);
