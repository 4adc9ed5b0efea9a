#include "daemon/ports/dpdk/relay.h"

#include <sched.h>
#include <string.h>

#include "kernels/abi/sizes.h"

// Vector drivers receive nothing when asked for less than a few frames, so bursts are always whole.
// Each burst costs a few cache misses on ring indices that the GPU polls or writes. With memif,
// bursts of 32 are up to a tenth slower, and those of 128 hardly faster.
enum { BURST = 64 };

// Besides the rings, this counts what the worker holds and a burst in each direction.
u32 relay_mbufs_in_use(u32 egress_ports, u32 held_by_worker) {
    return DEVICE_RX_SLOTS + RELAY_RX_SLOTS + egress_ports * (RELAY_TX_SLOTS + DEVICE_TX_SLOTS) +
           held_by_worker + 2 * BURST;
}

// Workers know a frame by its address. PMDs differ in where they put it within the mbuf, so a
// pointer to the mbuf is stored just ahead of the frame.
static u64 frame_of(struct rte_mbuf *mbuf) {
    u8 *frame = rte_pktmbuf_mtod(mbuf, u8 *);
    memcpy(frame - sizeof(void *), (const void *)&mbuf, sizeof(void *));
    return (u64)frame;
}

static struct rte_mbuf *mbuf_of(u64 frame) {
    struct rte_mbuf *mbuf;
    memcpy((void *)&mbuf, (const u8 *)frame - sizeof(void *), sizeof(void *));
    return mbuf;
}

static bool is_usable_in_place(const struct relay *relay, const struct rte_mbuf *mbuf) {
    return mbuf->pool == relay->pool && RTE_MBUF_DIRECT(mbuf) && rte_pktmbuf_is_contiguous(mbuf) &&
           rte_pktmbuf_headroom(mbuf) >= sizeof(void *);
}

// For a frame that came in pieces or in another pool's memory. Returns NULL if it is lost.
static struct rte_mbuf *move_to_own_mbuf(struct relay *relay, struct rte_mbuf *mbuf) {
    bool fits = mbuf->pkt_len <= relay->frame_bytes;
    struct rte_mbuf *own = fits ? rte_pktmbuf_copy(mbuf, relay->pool, 0, UINT32_MAX) : NULL;
    if (!fits)
        relay->too_big++;
    else if (!own)
        relay->no_buffer++;
    rte_pktmbuf_free(mbuf);
    return own;
}

// Returns 0 if the frame is lost.
static u64 frame_to_offer(struct relay *relay, struct rte_mbuf *mbuf) {
    if (!relay->external) {
        mbuf = is_usable_in_place(relay, mbuf) ? mbuf : move_to_own_mbuf(relay, mbuf);
        return mbuf ? frame_of(mbuf) : 0;
    }
    if (rte_pktmbuf_is_contiguous(mbuf))
        return (u64)rte_pktmbuf_mtod(mbuf, void *);
    relay->too_big++;
    rte_pktmbuf_free(mbuf);
    return 0;
}

// NULL for a frame in a bounce slot.
static inline struct rte_mbuf *find_mbuf(const struct relay *relay, u64 frame) {
    if (frame >= relay->dma.begin && frame < relay->dma.end)
        return mbuf_of(frame);
    return relay->external ? external_mbuf_of(relay->external, frame) : NULL;
}

// Packets that the receive ring has no room for stay in the device's queue.
static bool receive(struct relay *relay) {
    struct rte_mbuf *mbufs[BURST];
    if (gw_ring_room(&relay->end.rx) < BURST)
        return false;
    u32 count = rte_eth_rx_burst(relay->device, relay->queue, mbufs, BURST);
    struct host_end end = {.rx = relay->end.rx}; // a copy stays in registers
    for (u32 i = 0; i < count; i++) {
        u32 length = mbufs[i]->pkt_len;
        u64 frame = frame_to_offer(relay, mbufs[i]);
        if (frame)
            host_end_offer(&end, (struct gw_plain_descriptor){frame, length, relay->port}, NULL);
    }
    relay->end.rx.next = end.rx.next;
    host_end_publish_offers(&relay->end);
    return count;
}

// A frame in a bounce slot is copied to an mbuf, since the slot could be reused before the NIC has
// read it. The descriptor is updated, in case the device refuses the frame and it is tried again.
static struct rte_mbuf *mbuf_to_send(struct relay *relay, struct gw_plain_descriptor *sent) {
    struct rte_mbuf *mbuf = find_mbuf(relay, sent->buffer);
    if (!mbuf) {
        mbuf = rte_pktmbuf_alloc(relay->pool);
        if (!mbuf)
            return NULL;
        memcpy(rte_pktmbuf_mtod(mbuf, void *), (const void *)sent->buffer, sent->length);
        sent->buffer = frame_of(mbuf);
    }
    mbuf->pkt_len = mbuf->data_len = sent->length;
    return mbuf;
}

static u32 send_burst(struct relay *relay, u32 most) {
    const struct gw_ring tx = relay->end.tx; // a copy stays in registers
    struct rte_mbuf *mbufs[BURST];
    u32 count = 0;
    for (; count < most; count++) {
        mbufs[count] = mbuf_to_send(relay, GW_RING_SLOT(&tx, struct gw_plain_descriptor, count));
        if (!mbufs[count])
            break;
    }
    u32 taken = rte_eth_tx_burst(relay->device, relay->queue, mbufs, count);
    for (u32 i = 0; i < taken; i++)
        GW_RING_SLOT(&tx, struct gw_plain_descriptor, i)->buffer = 0;
    host_consume(&relay->end.tx, taken);
    return taken;
}

static void discard(struct relay *relay, u32 count) {
    for (u32 i = 0; i < count; i++) {
        struct gw_plain_descriptor *sent =
            GW_RING_SLOT(&relay->end.tx, struct gw_plain_descriptor, i);
        rte_pktmbuf_free(find_mbuf(relay, sent->buffer));
        sent->buffer = 0;
    }
    host_consume(&relay->end.tx, count);
    send_timer_count_lost(&relay->timer, count);
}

// Frames that the device has no room for stay on the ring, unless the device is stalled or has no
// link.
static bool send_waiting(struct relay *relay, bool may_burst) {
    u32 waiting = gw_ring_filled(&relay->end.tx);
    u32 sent = 0;
    if (!waiting)
        return false;
    for (u32 taken = BURST; may_burst && sent < waiting && taken == BURST; sent += taken)
        taken = send_burst(relay, min_u32(waiting - sent, BURST));
    if (sent || relay->link_down)
        send_timer_reset(&relay->timer);
    else if (!send_timer_note_refusal(&relay->timer))
        return false;
    if (!sent)
        discard(relay, waiting);
    return true;
}

static bool free_released(struct relay *relay) {
    struct gw_ring *released = &relay->end.free;
    u32 count = gw_ring_filled(released);
    for (u32 i = 0; i < count; i++)
        rte_pktmbuf_free(find_mbuf(relay, *GW_RING_SLOT(released, u64, i)));
    host_consume(released, count);
    return count;
}

bool device_has_link(u16 device) {
    struct rte_eth_link link = {0};
    return rte_eth_link_get_nowait(device, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

bool relay_serve(struct relay *relay) {
    u32 sequence = atomic_load_explicit(&relay->sequence, memory_order_relaxed);
    atomic_store_explicit(&relay->sequence, sequence + 1, memory_order_relaxed);
    atomic_thread_fence(memory_order_seq_cst); // pairs with the one in relay_synchronize
    bool worked = free_released(relay);
    bool may_burst = !relay->needs_link || device_has_link(relay->device);
    worked |= send_waiting(relay, may_burst);
    worked |= may_burst && relay->open && receive(relay);
    atomic_store_explicit(&relay->sequence, sequence + 2, memory_order_release);
    return worked;
}

void relay_synchronize(const struct relay *relay) {
    atomic_thread_fence(memory_order_seq_cst);
    u32 seen = relay->sequence;
    while (seen % 2 && relay->sequence == seen)
        sched_yield();
}

void relay_stop(struct relay *relay) {
    relay->open = false;
    relay_synchronize(relay);
}
