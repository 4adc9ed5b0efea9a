// The IPv6 messages that do on a link what ARP does for IPv4.
#pragma once

#include "kernels/net/packet.h"

// RFC 4861: routers lower the hop limit, so 255 proves a sender on this link. It needs no extension
// header, and may not be fragmented (RFC 6980).
DEVICE bool is_neighbour_discovery(const u8 *frame, const struct headers *headers) {
    enum { ROUTER_SOLICITATION = 133, REDIRECT = 137 };
    u32 type = frame[headers->l4];
    return type >= ROUTER_SOLICITATION && type <= REDIRECT && frame[headers->l4 + 1] == 0 &&
           frame[headers->l3 + 7] == 255 && headers->l4 == headers->l3 + IPV6_BYTES;
}

// RFC 3810 section 5: MLD goes to a group with a hop limit of 1, from a link-local address or from
// none. No router forwards such a packet, to this link or from it.
DEVICE bool is_listener_discovery(const u8 *frame, const struct headers *headers) {
    enum { QUERY = 130, DONE = 132, REPORT_V2 = 143, LINK_LOCAL = 0xfe80 >> 6 };
    u32 type = frame[headers->l4];
    u32 src = src_address_offset(headers);
    bool from_link = frame_u16(frame, src) >> 6 == LINK_LOCAL ||
                     !(frame_u64(frame, src) | frame_u64(frame, src + 8));
    return ((type >= QUERY && type <= DONE) || type == REPORT_V2) && frame[headers->l3 + 7] == 1 &&
           from_link && frame[dst_address_offset(headers)] == 0xff;
}

// MLD counts, since a switch that snoops it sends solicitations only to the hosts that reported.
DEVICE bool packet_finds_neighbours(const struct packet *packet) {
    const struct headers *headers = &packet->headers;
    return headers->ip_version == 6 && headers->protocol == PROTOCOL_ICMPV6 &&
           (headers->flags & (HAS_L4_HEADER | IS_FRAGMENT)) == HAS_L4_HEADER &&
           (is_neighbour_discovery(packet->data, headers) ||
            is_listener_discovery(packet->data, headers));
}
