// Finds a frame's headers. Every read is checked against the captured bytes, and the packet's
// length comes from its IP header, so padding is never taken for data.
#pragma once

#include "kernels/net/parse_link.h"

DEVICE void parse_tcp(struct parser *parser) {
    struct headers *headers = parser->headers;
    if (!parser_has(parser, TCP_BYTES, REASON_MALFORMED_L4))
        return;
    u32 length = (parser_u8(parser, 12) >> 4) * 4;
    if (length < TCP_BYTES) {
        parser_reject(parser, REASON_MALFORMED_L4);
        return;
    }
    parser_has(parser, length, REASON_MALFORMED_L4);
    headers->tcp_flags = parser_u8(parser, 13);
    headers->payload = parser->at + length;
    headers->flags |= HAS_TCP_FLAGS | HAS_L4_HEADER;
}

DEVICE void parse_udp(struct parser *parser) {
    struct headers *headers = parser->headers;
    if (!parser_has(parser, UDP_BYTES, REASON_MALFORMED_L4))
        return;
    u32 length = parser_u16(parser, 4);
    if (length == 0 && parser->limit - parser->at > 0xffff) // RFC 2675 section 4
        length = parser->limit - parser->at;
    if (length < UDP_BYTES) {
        parser_reject(parser, REASON_MALFORMED_L4);
        return;
    }
    parser_has(parser, length, REASON_MALFORMED_L4);
    headers->end = min_u32(headers->end, parser->at + length);
    headers->payload = parser->at + UDP_BYTES;
    headers->flags |= HAS_L4_HEADER;
}

DEVICE bool headers_are_icmp(const struct headers *headers) {
    return headers->protocol == (headers->ip_version == 4 ? PROTOCOL_ICMP : PROTOCOL_ICMPV6);
}

// The ports, or the ICMP type. Even a first fragment must hold them (RFC 7112, RFC 1858), or it
// would slip past every `match` that names them.
DEVICE bool parser_has_transport_start(struct parser *parser) {
    enum { START_BYTES = 4 };
    if (parser->at + START_BYTES > parser->limit)
        return parser_reject(parser, REASON_MALFORMED_L4);
    return parser->at + START_BYTES <= parser->captured;
}

DEVICE void parse_transport(struct parser *parser) {
    struct headers *headers = parser->headers;
    headers->l4 = parser->at = untracked(parser->at);
    if (headers->protocol == PROTOCOL_TCP || headers->protocol == PROTOCOL_UDP) {
        if (!parser_has_transport_start(parser))
            return;
        headers->src_port = parser_u16(parser, 0);
        headers->dst_port = parser_u16(parser, 2);
        headers->flags |= HAS_PORTS;
        if (headers->protocol == PROTOCOL_TCP)
            parse_tcp(parser);
        else
            parse_udp(parser);
    } else if (headers_are_icmp(headers) && parser_has_transport_start(parser)) {
        headers->payload = parser->at + ICMP_BYTES;
        headers->flags |= HAS_L4_HEADER;
    }
}

DEVICE u32 fragment_flags(u32 offset, bool more) {
    if (offset)
        return offset == 1 ? IS_LATER_FRAGMENT | STARTS_AT_BYTE_8 : IS_LATER_FRAGMENT;
    return more ? IS_FIRST_FRAGMENT : 0;
}

DEVICE bool is_extension_header(u32 ip_version, u32 protocol) {
    return protocol == PROTOCOL_AH ||
           (ip_version == 6 && (protocol == PROTOCOL_HOP_BY_HOP || protocol == PROTOCOL_ROUTING ||
                                protocol == PROTOCOL_FRAGMENT || protocol == PROTOCOL_DESTINATION));
}

DEVICE u32 extension_header_bytes(u32 protocol, u32 length_field) {
    if (protocol == PROTOCOL_FRAGMENT)
        return 8;
    return protocol == PROTOCOL_AH ? (length_field + 2) * 4 : (length_field + 1) * 8;
}

// Returns whether the transport header comes next.
DEVICE bool parse_extension_headers(struct parser *parser, u32 protocol) {
    struct headers *headers = parser->headers;
    BOUNDED for (u32 count = 0; count <= MAX_EXTENSION_HEADERS; count++) {
        parser->at = untracked(parser->at);
        bool later = headers->flags & IS_LATER_FRAGMENT;
        if (later || !is_extension_header(headers->ip_version, protocol)) {
            headers->protocol = protocol;
            headers->flags |= HAS_PROTOCOL;
            if (later)
                headers->payload = parser->at;
            return !later;
        }
        // RFC 8200 section 4.5: even a first fragment must hold all of these headers.
        if (parser->at + 8 > parser->limit)
            return parser_reject(parser, REASON_MALFORMED_IP);
        if (parser->at + 8 > parser->captured)
            return false;
        u32 length = extension_header_bytes(protocol, parser_u8(parser, 1));
        if (parser->at + length > parser->limit)
            return parser_reject(parser, REASON_MALFORMED_IP);
        if (protocol == PROTOCOL_FRAGMENT)
            headers->flags |= fragment_flags(parser_u16(parser, 2) >> 3, parser_u8(parser, 3) & 1);
        if (protocol == PROTOCOL_AH)
            headers->flags |= HAS_AH;
        protocol = parser_u8(parser, 0);
        parser->at += length;
    }
    return parser_reject(parser, REASON_TOO_MANY_HEADERS);
}

// Returns whether the fixed header is valid, and then steps over it and any IPv4 options.
DEVICE bool parse_ip(struct parser *parser, u32 version, u32 *protocol) {
    struct headers *headers = parser->headers;
    u32 header_bytes = version == 4 ? IPV4_BYTES : IPV6_BYTES;
    parser->at = untracked(parser->at);
    headers->ip_version = version;
    headers->l3 = parser->at;
    if (!parser_has(parser, header_bytes, REASON_MALFORMED_IP))
        return false;
    u32 first = parser_u8(parser, 0);
    u32 stated = parser_u16(parser, version == 4 ? 2 : 4);
    u32 length = version == 4 ? stated : IPV6_BYTES + stated;
    if (stated == 0) // segmentation offload and jumbograms: the rest of the frame
        length = parser->limit - parser->at;
    if (version == 4)
        header_bytes = (first & 0xf) * 4;
    if (first >> 4 != version || header_bytes < IPV4_BYTES || length < header_bytes ||
        parser->at + length > parser->limit)
        return parser_reject(parser, REASON_MALFORMED_IP);
    if (version == 4)
        headers->flags |=
            fragment_flags(parser_u16(parser, 6) & 0x1fff, parser_u8(parser, 6) & 0x20);
    *protocol = parser_u8(parser, version == 4 ? 9 : 6);
    headers->flags |= HAS_ADDRESSES;
    headers->end = parser->limit = parser->at + length;
    parser->at += header_bytes;
    return true;
}

// Parses from `parser->at`, where a header of Ethernet type `type` starts, into cleared headers.
DEVICE void parse_from_type(struct parser *parser, u32 type) {
    struct headers *headers = parser->headers;
    if (!parse_tags(parser, type))
        return;
    type = parse_carrier(parser, headers->ethertype);
    bool guessed = type == TYPE_MPLS || type == TYPE_MPLS_MULTICAST;
    if (guessed)
        type = parse_mpls(parser);
    if (type != TYPE_IPV4 && type != TYPE_IPV6)
        return;

    u32 protocol = 0;
    if (parse_ip(parser, type == TYPE_IPV4 ? 4 : 6, &protocol)) {
        if (parse_extension_headers(parser, protocol))
            parse_transport(parser);
    } else if (guessed) { // an Ethernet pseudowire whose first address starts with 4 or 6
        headers->ip_version = 0;
        headers->defect = REASON_NONE;
    }
}
