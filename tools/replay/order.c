#include "tools/replay/order.h"

#include <zlib.h>

#include "daemon/base/memory.h"
#include "kernels/net/inner.h"
#include "kernels/net/quic_packet.h"
#include "kernels/net/segment.h"

struct turn {
    u64 frame, after;
    u32 addresses[2]; // the slots of its outer and its innermost addresses, which may be one
};

static void wait_for(struct turn *turn, u64 earlier) {
    if (earlier != turn->frame && earlier > turn->after)
        turn->after = earlier;
}

static void take_turn(struct turn *turn, u64 *latest) {
    wait_for(turn, *latest);
    *latest = turn->frame;
}

static u32 addresses_slot(const struct packet *packet) {
    return (address_hash(packet->data, &packet->headers) >> 16) % REPLAY_ORDER_SLOTS;
}

// A fragment may be part of an Initial, and only the first one has ports.
static void order_fragment(struct replay_order *order, struct turn *turn) {
    for (u32 i = 0; i < COUNT_OF(turn->addresses); i++) {
        take_turn(turn, &order->by_addresses[turn->addresses[i]].fragment);
        wait_for(turn, order->by_addresses[turn->addresses[i]].initial);
    }
}

static void order_datagram(struct replay_order *order, struct turn *turn,
                           const struct packet *packet) {
    u32 client = (turn->addresses[1] + packet->headers.src_port) % REPLAY_ORDER_SLOTS;
    struct text payload = packet_payload(packet);
    struct quic_header initial;
    bool has_initial = quic_next_initial(&payload, &initial);
    for (u32 i = 0; i < COUNT_OF(turn->addresses); i++) {
        wait_for(turn, order->by_addresses[turn->addresses[i]].fragment);
        if (has_initial)
            order->by_addresses[turn->addresses[i]].initial = turn->frame;
    }
    wait_for(turn, order->by_client[client].initial);
    if (has_initial) {
        uLong id = crc32_z(0, initial.destination.bytes, initial.destination.length);
        take_turn(turn, &order->initial_by_connection_id[id % REPLAY_ORDER_SLOTS]);
        wait_for(turn, order->by_client[client].datagram);
        order->by_client[client].initial = turn->frame;
    }
    order->by_client[client].datagram = turn->frame;
}

u64 replay_order_next(struct replay_order *order, const struct frame *frame) {
    struct packet packet = {.data = (u8 *)frame->bytes,
                            .length = frame->length,
                            .wire_length = frame->origin.wire_length,
                            .link = frame->origin.link};
    const struct headers *headers = &packet.headers;
    packet_parse(&packet);
    struct turn turn = {.frame = ++order->frames, .addresses[0] = addresses_slot(&packet)};
    if (!(headers->flags & IS_FRAGMENT) && tunnel_kind_of(headers))
        headers_find_inner(&packet, &packet.headers);
    turn.addresses[1] = addresses_slot(&packet);
    if (headers->flags & IS_FRAGMENT)
        order_fragment(order, &turn);
    else if (headers->protocol == PROTOCOL_UDP && order->is_parallel)
        order_datagram(order, &turn, &packet);
    return turn.after;
}
