// Which connection a packet belongs to, or reports an error in.
#pragma once

#include "kernels/flow/key.h"
#include "kernels/net/fragment.h"

// Beyond the numbers of IP's protocols.
enum { TUPLE_ADDRESS_PAIR = 256, TUPLE_DATAGRAM };

enum tuple_role {
    TUPLE_MAY_OPEN,
    TUPLE_REPLIES, // to an ICMP query
    TUPLE_IS_ERROR,
    TUPLE_IS_UNTRACKED,
    TUPLE_IS_INVALID,
};

struct tuple {
    u32 src_port, dst_port;
    u16 addresses; // the offset of the source, which the destination follows
    u16 protocol;
    u32 role;
};

// Both directions have the same hash, but for its lowest bit.
DEVICE_CALL u64 tuple_hash(const u64 *secret, const struct packet *packet, struct tuple tuple) {
    struct ordered_ends ends =
        ends_hash(secret, packet, tuple.addresses, tuple.src_port, tuple.dst_port);
    sip_take(&ends.sip, (u64)ends.first_port << 32 | ends.second_port);
    sip_take(&ends.sip,
             vlan_path(packet) << 16 ^ address_bytes(&packet->headers) << 9 ^ tuple.protocol);
    return (sip_squeeze(&ends.sip) & ~1ULL) | ends.swapped;
}

// The type of the query that a message is or answers, or 0.
DEVICE u32 icmp_query_of(u32 ip_version, u32 type) {
    enum { ECHO_REPLY = 0, ECHO = 8, TIMESTAMP = 13, MASK_REPLY = 18 };
    enum { ECHO_V6 = 128, NODE_QUERY = 139 };
    if (ip_version == 6)
        return type - ECHO_V6 < 2 ? ECHO_V6 : type - NODE_QUERY < 2 ? NODE_QUERY : 0;
    if (type == ECHO || type == ECHO_REPLY)
        return ECHO;
    return type >= TIMESTAMP && type <= MASK_REPLY ? (type - 1) | 1 : 0;
}

// For a message that is neither a query nor a reply. Those that IPv6 needs on a link are untracked.
DEVICE u32 icmp_role_of(u32 ip_version, u32 type) {
    enum { ERRORS = 1 << 3 | 1 << 4 | 1 << 5 | 1 << 11 | 1 << 12, ERRORS_END_V6 = 128 };
    enum { MLD_QUERY = 130, REDIRECT = 137, MLD_REPORT_V2 = 143, MULTICAST_ROUTER = 151 };
    if (ip_version == 6 ? type < ERRORS_END_V6 : type < 32 && ERRORS >> type & 1)
        return TUPLE_IS_ERROR;
    bool is_on_link = (type >= MLD_QUERY && type <= REDIRECT) || type == MLD_REPORT_V2 ||
                      type - MULTICAST_ROUTER < 3;
    return ip_version == 6 && is_on_link ? TUPLE_IS_UNTRACKED : TUPLE_IS_INVALID;
}

enum { ICMP_HEADER_BYTES = 8 };

// `headers` need only lead up to the transport header. The frame can be read up to `end`.
DEVICE struct tuple tuple_of(const u8 *frame, const struct headers *headers, u32 end) {
    enum { NO_PORT = 1 << 16 };
    struct tuple tuple = {.addresses = (u16)src_address_offset(headers),
                          .protocol = headers->protocol};
    bool is_icmp = headers_are_icmp(headers);
    u32 at = headers->l4;
    if (!is_icmp && tuple.protocol != PROTOCOL_TCP && tuple.protocol != PROTOCOL_UDP)
        return tuple;
    if (at + (is_icmp ? (u32)ICMP_HEADER_BYTES : 2 * sizeof(u16)) > end) {
        tuple.role = TUPLE_IS_INVALID;
    } else if (!is_icmp) {
        tuple.src_port = frame_u16(frame, at);
        tuple.dst_port = frame_u16(frame, at + 2);
    } else if (icmp_query_of(headers->ip_version, frame[at])) {
        // The identifier stands for the asking end's port, and the type for the other's.
        u32 query = icmp_query_of(headers->ip_version, frame[at]);
        bool asks = query == frame[at];
        tuple.src_port = asks ? frame_u16(frame, at + 4) : NO_PORT | query;
        tuple.dst_port = asks ? NO_PORT | query : frame_u16(frame, at + 4);
        tuple.role = asks ? TUPLE_MAY_OPEN : TUPLE_REPLIES;
    } else {
        tuple.role = icmp_role_of(headers->ip_version, frame[at]);
    }
    return tuple;
}

DEVICE u32 packet_readable_end(const struct packet *packet) {
    return min_u32(packet->headers.end, packet->length);
}

// The tuple of the packet that an ICMP error quotes. The error must go to that packet's source, or
// one connection would let messages through to any host.
DEVICE_CALL struct tuple tuple_of_quoted(const struct packet *packet) {
    const struct headers *outer = &packet->headers;
    const struct tuple invalid = {.role = TUPLE_IS_INVALID};
    struct headers quoted = {0};
    struct parser parser = {.frame = packet->data,
                            .at = outer->l4 + (u32)ICMP_HEADER_BYTES,
                            .captured = min_u32(packet_readable_end(packet), 0xffff),
                            .limit = 3 * 0xffff, // the quotation may stop before the packet's end
                            .headers = &quoted};
    u32 protocol = 0;
    if (!parse_ip(&parser, outer->ip_version, &protocol) ||
        !parse_extension_headers(&parser, protocol) || parser.at > parser.captured)
        return invalid;
    ROLLED
    for (u32 i = 0; i < address_bytes(outer); i += sizeof(u32))
        if (frame_u32(packet->data, src_address_offset(&quoted) + i) !=
            frame_u32(packet->data, dst_address_offset(outer) + i))
            return invalid;
    quoted.l4 = parser.at;
    return tuple_of(packet->data, &quoted, parser.captured);
}

DEVICE struct tuple tuple_of_addresses(const struct packet *packet) {
    return (struct tuple){.addresses = (u16)src_address_offset(&packet->headers),
                          .protocol = TUPLE_ADDRESS_PAIR};
}

// The same for all fragments of one datagram.
DEVICE_CALL struct tuple tuple_of_datagram(const struct packet *packet) {
    struct fragment fragment = fragment_of(packet->data, &packet->headers);
    return (struct tuple){.src_port = fragment.id,
                          .dst_port = packet->headers.ip_version == 4 ? fragment.protocol : 0,
                          .addresses = (u16)src_address_offset(&packet->headers),
                          .protocol = TUPLE_DATAGRAM};
}
