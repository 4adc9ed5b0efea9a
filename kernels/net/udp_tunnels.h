// What checksums need to know of tunnels in UDP.
#pragma once

#include "kernels/net/packet.h"

enum {
    PORT_L2TP = 1701,
    PORT_GTP_U = 2152,
    PORT_AMT = 2268,
    PORT_LISP = 4341,
    PORT_ESP = 4500,
    PORT_GRE = 4754,
    PORT_GRE_DTLS = 4755,
    PORT_VXLAN = 4789,
    PORT_VXLAN_GPE = 4790,
    PORT_ROCE = 4791,
    PORT_CAPWAP = 5247,
    PORT_GUE = 6080,
    PORT_GENEVE = 6081,
    PORT_MPLS = 6635,
    PORT_MPLS_DTLS = 6636,
    PORT_VXLAN_LINUX = 8472, // its default, which OTV has too
};

DEVICE bool is_tunnel_port(u32 port) {
    switch (port) {
    case PORT_L2TP:
    case PORT_GTP_U:
    case PORT_AMT:
    case PORT_LISP:
    case PORT_ESP:
    case PORT_GRE:
    case PORT_GRE_DTLS:
    case PORT_VXLAN:
    case PORT_VXLAN_GPE:
    case PORT_ROCE:
    case PORT_CAPWAP:
    case PORT_GUE:
    case PORT_GENEVE:
    case PORT_MPLS:
    case PORT_MPLS_DTLS:
    case PORT_VXLAN_LINUX:
        return true;
    default:
        return false;
    }
}

// A gateway answers from the tunnel's port to whichever port its client, or a NAT, has chosen.
DEVICE bool udp_is_tunnel(const struct headers *headers) {
    enum { LOWEST_CLIENT_PORT = 1024 };
    return is_tunnel_port(headers->dst_port) ||
           (is_tunnel_port(headers->src_port) && headers->dst_port >= LOWEST_CLIENT_PORT);
}

// Makes `inner` the Ethernet frame in a VXLAN or GENEVE datagram, which must be whole. Its offsets
// count from the outer frame's start.
DEVICE bool udp_tunnel_parse_inner(const struct packet *packet, struct packet *inner) {
    enum { HEADER_BYTES = 8 };
    const struct headers *headers = &packet->headers;
    bool vxlan = headers->dst_port == PORT_VXLAN || headers->dst_port == PORT_VXLAN_LINUX;
    u32 at = headers->payload + HEADER_BYTES;
    if ((!vxlan && headers->dst_port != PORT_GENEVE) || at > headers->end)
        return false;
    if (!vxlan) // RFC 8926 section 3.4: options follow, counted in words
        at += (packet->data[headers->payload] & 0x3f) * 4;
    packet_arrive(inner, packet->buffer, headers->end, packet->port, packet->time_ns);
    inner->data = packet->data;
    inner->link.bytes = at;
    packet_parse_any(inner);
    return true;
}
