// Finds a frame's headers. Every read is checked against the bytes at hand, and the packet's
// length comes from its IP header, so padding is never taken for data.
#pragma once

#include "kernels/platform/access.h"
#include "kernels/verdict.h"

enum {
    ETHERNET_BYTES = 14,
    VLAN_TAG_BYTES = 4,
    IPV4_BYTES = 20,
    IPV6_BYTES = 40,
    TCP_BYTES = 20,
    UDP_BYTES = 8,
    ICMP_BYTES = 4,
};

enum { MAX_VLAN_TAGS = 8, MAX_MPLS_LABELS = 16, MAX_EXTENSION_HEADERS = 16 };

enum {
    TYPE_LOWEST = 0x0600, // below this the field is an IEEE 802.3 length
    TYPE_IPV4 = 0x0800,
    TYPE_VLAN = 0x8100,
    TYPE_IPV6 = 0x86dd,
    TYPE_MPLS = 0x8847,
    TYPE_MPLS_MULTICAST = 0x8848,
    TYPE_PPPOE = 0x8864,
    TYPE_QINQ = 0x88a8,
    TYPE_QINQ_LEGACY = 0x9100,
};

enum {
    PROTOCOL_HOP_BY_HOP = 0,
    PROTOCOL_ICMP = 1,
    PROTOCOL_TCP = 6,
    PROTOCOL_UDP = 17,
    PROTOCOL_ROUTING = 43,
    PROTOCOL_FRAGMENT = 44,
    PROTOCOL_AH = 51,
    PROTOCOL_ICMPV6 = 58,
    PROTOCOL_DESTINATION = 60,
};

enum {
    HAS_ETHERTYPE = 1 << 0,
    HAS_ADDRESSES = 1 << 1,
    HAS_PROTOCOL = 1 << 2,
    HAS_PORTS = 1 << 3,
    HAS_TCP_FLAGS = 1 << 4,
    HAS_L4_HEADER = 1 << 5, // all of its fixed part, so `payload` is set
    HAS_AH = 1 << 6,
    IS_FIRST_FRAGMENT = 1 << 7,
    IS_LATER_FRAGMENT = 1 << 8,
    IS_FRAGMENT = IS_FIRST_FRAGMENT | IS_LATER_FRAGMENT,
    IS_USUAL = 1 << 9, // see packet_parse_usual
};

DEVICE u64 frame_u64(frame_ref frame, u32 offset) {
    return (u64)frame_u32(frame, offset) << 32 | frame_u32(frame, offset + 4);
}

struct headers {
    u32 end;             // of the IP packet; beyond the bytes at hand if a capture cut it
    u16 l3, l4, payload; // offsets in the frame
    u16 flags;
    u16 ethertype; // after the tags
    u16 vlan;      // the outermost ID
    u16 src_port, dst_port;
    u8 tags;
    u8 ip_version; // 0 unless IP
    u8 protocol;   // after the extension headers
    u8 tcp_flags;
    u8 defect; // an enum reason
};

struct parser {
    frame_ref frame;
    u32 at;
    u32 captured; // bytes that can be read
    u32 limit;    // where the enclosing layer ends
    struct headers *headers;
};

// Whether `count` more bytes can be read. Running over the enclosing layer is a defect, but
// running over the snap length, or over the end of a first fragment, is not.
DEVICE bool parser_has(struct parser *parser, u32 count, enum reason defect) {
    if (parser->at + count <= parser->limit)
        return parser->at + count <= parser->captured;
    if (!(parser->headers->flags & IS_FRAGMENT))
        parser->headers->defect = defect;
    return false;
}

DEVICE bool parser_reject(struct parser *parser, enum reason defect) {
    parser->headers->defect = defect;
    return false;
}

DEVICE u32 parser_u8(const struct parser *parser, u32 offset) {
    return frame_u8(parser->frame, parser->at + offset);
}

DEVICE u32 parser_u16(const struct parser *parser, u32 offset) {
    return frame_u16(parser->frame, parser->at + offset);
}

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

DEVICE void parse_transport(struct parser *parser) {
    struct headers *headers = parser->headers;
    headers->l4 = parser->at = untracked(parser->at);
    if (headers->protocol == PROTOCOL_TCP || headers->protocol == PROTOCOL_UDP) {
        if (!parser_has(parser, 4, REASON_MALFORMED_L4))
            return;
        headers->src_port = parser_u16(parser, 0);
        headers->dst_port = parser_u16(parser, 2);
        headers->flags |= HAS_PORTS;
        if (headers->protocol == PROTOCOL_TCP)
            parse_tcp(parser);
        else
            parse_udp(parser);
    } else if (headers_are_icmp(headers) && parser_has(parser, ICMP_BYTES, REASON_MALFORMED_L4)) {
        headers->payload = parser->at + ICMP_BYTES;
        headers->flags |= HAS_L4_HEADER;
    }
}

DEVICE u32 fragment_flags(u32 offset, bool more) {
    if (offset)
        return IS_LATER_FRAGMENT;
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

// Returns whether the fixed header is sound, and then steps over it and any IPv4 options.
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

// Returns the IP version that the first nibble after the label stack suggests, or 0.
DEVICE u32 parse_mpls(struct parser *parser) {
    BOUNDED for (u32 count = 0; count < MAX_MPLS_LABELS; count++) {
        parser->at = untracked(parser->at);
        if (!parser_has(parser, 4, REASON_MALFORMED_LINK))
            return 0;
        bool bottom = parser_u8(parser, 2) & 1;
        parser->at += 4;
        if (bottom) {
            u32 nibble = parser->at < parser->captured ? parser_u8(parser, 0) >> 4 : 0;
            return nibble == 4 || nibble == 6 ? nibble : 0;
        }
    }
    return parser_reject(parser, REASON_TOO_MANY_HEADERS);
}

// Returns the IP version that a PPPoE session frame carries, or 0. Its length field is ignored:
// real equipment gets it wrong.
DEVICE u32 parse_pppoe(struct parser *parser) {
    enum { PPPOE_BYTES = 6, PPP_IPV4 = 0x21, PPP_IPV6 = 0x57 };
    if (!parser_has(parser, PPPOE_BYTES + 2, REASON_MALFORMED_LINK))
        return 0;
    bool compressed = parser_u8(parser, PPPOE_BYTES) & 1; // RFC 1661 section 6.5
    u32 protocol = compressed ? parser_u8(parser, PPPOE_BYTES) : parser_u16(parser, PPPOE_BYTES);
    parser->at += PPPOE_BYTES + (compressed ? 1 : 2);
    if (protocol == PPP_IPV4)
        return 4;
    return protocol == PPP_IPV6 ? 6 : 0;
}

DEVICE bool is_vlan_type(u64 type) {
    return type == TYPE_VLAN || type == TYPE_QINQ || type == TYPE_QINQ_LEGACY;
}

DEVICE bool parse_tags(struct parser *parser, u32 type) {
    struct headers *headers = parser->headers;
    BOUNDED for (u32 count = 0; count <= MAX_VLAN_TAGS; count++) {
        parser->at = untracked(parser->at);
        if (!is_vlan_type(type)) {
            headers->ethertype = type;
            headers->flags |= type >= TYPE_LOWEST ? HAS_ETHERTYPE : 0;
            return true;
        }
        if (!parser_has(parser, VLAN_TAG_BYTES, REASON_MALFORMED_LINK))
            return false;
        if (count == 0)
            headers->vlan = parser_u16(parser, 0) & 0xfff;
        headers->tags = count + 1;
        type = parser_u16(parser, 2);
        parser->at += VLAN_TAG_BYTES;
    }
    return parser_reject(parser, REASON_TOO_MANY_HEADERS);
}

// Parses from `parser->at`, where a header of Ethernet type `type` starts, into cleared headers.
DEVICE void parse_from_type(struct parser *parser, u32 type) {
    struct headers *headers = parser->headers;
    if (!parse_tags(parser, type))
        return;
    type = headers->ethertype;
    bool guessed = type == TYPE_MPLS || type == TYPE_MPLS_MULTICAST;
    u32 version = 0;
    if (type == TYPE_IPV4)
        version = 4;
    else if (type == TYPE_IPV6)
        version = 6;
    else if (type == TYPE_PPPOE)
        version = parse_pppoe(parser);
    else if (guessed)
        version = parse_mpls(parser);
    if (!version)
        return;

    u32 protocol = 0;
    if (parse_ip(parser, version, &protocol)) {
        if (parse_extension_headers(parser, protocol))
            parse_transport(parser);
    } else if (guessed) { // an Ethernet pseudowire whose first address starts with 4 or 6
        headers->ip_version = 0;
        headers->defect = REASON_NONE;
    }
}

// Steps over an Ethernet header, and returns whether it was whole.
DEVICE bool parse_ethernet(struct parser *parser, u32 *type) {
    if (!parser_has(parser, ETHERNET_BYTES, REASON_MALFORMED_LINK))
        return false;
    *type = parser_u16(parser, 12);
    parser->at += ETHERNET_BYTES;
    return true;
}

DEVICE u32 address_bytes(const struct headers *headers) {
    return headers->ip_version == 4 ? 4 : 16;
}

DEVICE u32 src_address_offset(const struct headers *headers) {
    return headers->l3 + (headers->ip_version == 4 ? 12 : 8);
}

DEVICE u32 dst_address_offset(const struct headers *headers) {
    return src_address_offset(headers) + address_bytes(headers);
}
