// What the parser finds in a frame, and the checked reads that it finds it with.
#pragma once

#include "kernels/abi/headers.h"
#include "kernels/abi/verdict.h"
#include "kernels/net/access.h"

enum {
    ETHERNET_BYTES = 14,
    VLAN_TAG_BYTES = 4,
    SNAP_BYTES = 8, // with the LLC header before it
    IPV4_BYTES = 20,
    IPV6_BYTES = 40,
    TCP_BYTES = 20,
    UDP_BYTES = 8,
    ICMP_BYTES = 4,
};

// Tags of every kind count towards MAX_VLAN_TAGS.
enum { MAX_VLAN_TAGS = 8, MAX_MPLS_LABELS = 16, MAX_EXTENSION_HEADERS = 16 };

enum {
    TYPE_LOWEST = 0x0600, // below this the field is an IEEE 802.3 length
    TYPE_IPV4 = 0x0800,
    TYPE_IPV6 = 0x86dd,
    TYPE_MPLS = 0x8847,
    TYPE_MPLS_MULTICAST = 0x8848,
    TYPE_PPPOE = 0x8864,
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
    HAS_SNAP = 1 << 10,
    HAS_UNANSWERABLE_TAG = 1 << 11, // see tag_is_answerable
    STARTS_AT_BYTE_8 = 1 << 12,     // a later fragment, within where a TCP header would be
};

DEVICE u64 frame_u64(frame_ref frame, u32 offset) {
    return (u64)frame_u32(frame, offset) << 32 | frame_u32(frame, offset + 4);
}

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

DEVICE u32 address_bytes(const struct headers *headers) {
    return headers->ip_version == 4 ? 4 : 16;
}

DEVICE u32 src_address_offset(const struct headers *headers) {
    return headers->l3 + (headers->ip_version == 4 ? 12 : 8);
}

DEVICE u32 dst_address_offset(const struct headers *headers) {
    return src_address_offset(headers) + address_bytes(headers);
}
