// Finds the IP header behind whatever the link layer puts before it.
//
// A tag is a header that ends in another Ethernet type, so tags may come in any order. After the
// last one, PPPoE, NSH, plain LLC or MPLS may still carry IP.
#pragma once

#include "kernels/net/headers.h"

enum {
    TYPE_TRILL = 0x22f3,
    TYPE_VLAN = 0x8100,
    TYPE_JUMBO_LLC = 0x8870, // in place of a length that would be over 1500
    TYPE_QINQ = 0x88a8,
    TYPE_MACSEC = 0x88e5,
    TYPE_PBB = 0x88e7, // IEEE 802.1ah
    TYPE_FABRICPATH = 0x8903,
    TYPE_TTAG = 0x8905,
    TYPE_CISCO_METADATA = 0x8909,
    TYPE_VN_TAG = 0x8926,
    TYPE_HSR = 0x892f,
    TYPE_E_TAG = 0x893f, // IEEE 802.1BR
    TYPE_NSH = 0x894f,
    TYPE_QINQ_9100 = 0x9100, // these three predate IEEE 802.1ad
    TYPE_QINQ_9200 = 0x9200,
    TYPE_QINQ_9300 = 0x9300,
    TYPE_ARISTA = 0xd28b,
    TYPE_R_TAG = 0xf1c1, // IEEE 802.1CB
};

// Every type that tag_length knows, for code that must list them.
#define TAG_TYPES                                                                             \
    TYPE_TRILL, TYPE_VLAN, TYPE_JUMBO_LLC, TYPE_QINQ, TYPE_MACSEC, TYPE_PBB, TYPE_FABRICPATH, \
        TYPE_TTAG, TYPE_CISCO_METADATA, TYPE_VN_TAG, TYPE_HSR, TYPE_E_TAG, TYPE_NSH,          \
        TYPE_QINQ_9100, TYPE_QINQ_9200, TYPE_QINQ_9300, TYPE_ARISTA, TYPE_R_TAG

enum { NSH_IPV4 = 1, NSH_IPV6 = 2, NSH_ETHERNET = 3 }; // RFC 8300 section 2.2

DEVICE bool is_vlan_type(u32 type) {
    return type == TYPE_VLAN || type == TYPE_QINQ || type == TYPE_QINQ_9100 ||
           type == TYPE_QINQ_9200 || type == TYPE_QINQ_9300;
}

DEVICE bool is_llc_type(u32 type) {
    return type < TYPE_LOWEST || type == TYPE_JUMBO_LLC;
}

// The length of a tag whose length is fixed, or else 0.
DEVICE u32 fixed_tag_length(u32 type) {
    switch (type) {
    case TYPE_VN_TAG:
    case TYPE_HSR:
    case TYPE_R_TAG:
        return 6;
    case TYPE_TTAG:
    case TYPE_CISCO_METADATA:
    case TYPE_E_TAG:
        return 8;
    case TYPE_FABRICPATH:
        return 2 + ETHERNET_BYTES;
    case TYPE_PBB:
        return 4 + ETHERNET_BYTES;
    default:
        return is_vlan_type(type) ? VLAN_TAG_BYTES : 0;
    }
}

// SNAP holds an Ethernet type under the OUIs of RFC 1042 and IEEE 802.1H. LLC's response and poll
// bits are ignored, since a receiver may ignore them too.
DEVICE u32 snap_length(u64 start) {
    u32 llc = start >> 40 & 0xfffeef;
    u32 oui = start >> 16 & 0xffffff;
    return llc == 0xaaaa03 && (oui == 0 || oui == 0xf8) ? SNAP_BYTES : 0;
}

// IEEE 802.1AE section 9.5: unless it is encrypted or changed, the frame follows in the clear.
DEVICE u32 macsec_length(u32 control) {
    enum { HAS_CHANNEL = 0x20, ENCRYPTED = 0x08, CHANGED = 0x04 };
    if (control & (ENCRYPTED | CHANGED))
        return 0;
    return control & HAS_CHANNEL ? 16 : 8;
}

// Only the subtype for time stamps is a tag. Its format says whether they have 64 or 48 bits.
DEVICE u32 arista_length(u32 first_word) {
    enum { TIME_STAMP = 1, LONG = 1, SHORT = 2 };
    u32 format = first_word >> 4 & 0xf;
    if (first_word >> 16 != TIME_STAMP || (format != LONG && format != SHORT))
        return 0;
    return format == LONG ? 14 : 12;
}

DEVICE u32 nsh_length(u32 first_word) {
    return (first_word >> 16 & 0x3f) * 4;
}

// The length of the tag at `at`, with the type that ends it, or 0 if `type` names no tag there. The
// frame has `captured` bytes, which the tag may run over.
DEVICE_CALL u32 tag_length(frame_ref frame, u32 at, u32 captured, u32 type) {
    u32 fixed = fixed_tag_length(type);
    if (fixed || at + sizeof(u64) > captured)
        return fixed;
    u64 start = frame_u64(frame, at);
    u32 first_word = start >> 32;
    switch (type) {
    case TYPE_MACSEC:
        return macsec_length(first_word >> 24);
    case TYPE_ARISTA:
        return arista_length(first_word);
    case TYPE_TRILL: // RFC 6325 section 3.1: options, counted in words, follow the fixed part
        return 6 + (first_word >> 22 & 0x1f) * 4 + ETHERNET_BYTES;
    case TYPE_NSH:
        return (first_word & 0xff) == NSH_ETHERNET ? nsh_length(first_word) + ETHERNET_BYTES : 0;
    default:
        return is_llc_type(type) ? snap_length(start) : 0;
    }
}

// Whether a reset or a reply can go out under a copy of the tag. The others hold addresses, a
// path, a sequence number or a signature that only their own network can make.
DEVICE bool tag_is_answerable(u32 type) {
    return is_vlan_type(type) || is_llc_type(type) || type == TYPE_VN_TAG || type == TYPE_E_TAG ||
           type == TYPE_TTAG || type == TYPE_CISCO_METADATA || type == TYPE_ARISTA;
}

// Returns whether it came to the end of the tags.
DEVICE bool parse_tags(struct parser *parser, u32 type) {
    struct headers *headers = parser->headers;
    BOUNDED for (u32 count = 0; count <= MAX_VLAN_TAGS; count++) {
        parser->at = untracked(parser->at);
        bool ip = type == TYPE_IPV4 || type == TYPE_IPV6;
        u32 length = ip ? 0 : tag_length(parser->frame, parser->at, parser->captured, type);
        if (!length) {
            headers->ethertype = type;
            headers->flags |= type >= TYPE_LOWEST ? HAS_ETHERTYPE : 0;
            return true;
        }
        if (!parser_has(parser, length, REASON_MALFORMED_LINK))
            return false;
        if (is_vlan_type(type)) {
            headers->vlan = headers->vlan ? headers->vlan : parser_u16(parser, 0) & 0xfff;
            headers->tags++;
        } else if (is_llc_type(type)) {
            headers->flags |= HAS_SNAP;
        } else if (!tag_is_answerable(type)) {
            headers->flags |= HAS_UNANSWERABLE_TAG;
        }
        headers->tag_bytes += length;
        type = parser_u16(parser, length - 2);
        parser->at += length;
    }
    return parser_reject(parser, REASON_TOO_MANY_HEADERS);
}

// Steps over a PPP protocol field, and returns the Ethernet type that means the same, or 0.
DEVICE u32 parse_ppp(struct parser *parser) {
    enum { PPP_IPV4 = 0x21, PPP_IPV6 = 0x57, PPP_MPLS = 0x281, PPP_MPLS_MULTICAST = 0x283 };
    if (!parser_has(parser, 2, REASON_MALFORMED_LINK))
        return 0;
    bool compressed = parser_u8(parser, 0) & 1; // RFC 1661 section 6.5
    u32 protocol = compressed ? parser_u8(parser, 0) : parser_u16(parser, 0);
    parser->at += compressed ? 1 : 2;
    switch (protocol) {
    case PPP_IPV4:
        return TYPE_IPV4;
    case PPP_IPV6:
        return TYPE_IPV6;
    case PPP_MPLS:
        return TYPE_MPLS;
    case PPP_MPLS_MULTICAST:
        return TYPE_MPLS_MULTICAST;
    default:
        return 0;
    }
}

DEVICE u32 parse_nsh(struct parser *parser) {
    if (!parser_has(parser, 4, REASON_MALFORMED_LINK))
        return 0;
    u32 first_word = frame_u32(parser->frame, parser->at);
    u32 next = first_word & 0xff;
    parser->at += nsh_length(first_word);
    parser->headers->flags |= HAS_UNANSWERABLE_TAG;
    if (next == NSH_IPV4)
        return TYPE_IPV4;
    return next == NSH_IPV6 ? TYPE_IPV6 : 0;
}

// RFC 948: LLC has a service access point for IPv4 itself, without SNAP.
DEVICE u32 parse_llc(struct parser *parser) {
    enum { LLC_BYTES = 3, IP_POINT = 6, UNNUMBERED_INFORMATION = 3 };
    if (parser->at + LLC_BYTES > parser->captured || parser_u8(parser, 0) != IP_POINT ||
        parser_u8(parser, 2) != UNNUMBERED_INFORMATION)
        return 0;
    parser->at += LLC_BYTES;
    return TYPE_IPV4;
}

// Steps over PPPoE, NSH or LLC, and returns the type of what it carries, or 0. Other types pass
// unchanged. The lengths in PPPoE and IEEE 802.3 are ignored, as real equipment gets them wrong.
DEVICE u32 parse_carrier(struct parser *parser, u32 type) {
    enum { PPPOE_BYTES = 6 };
    if (type == TYPE_PPPOE) {
        parser->at += PPPOE_BYTES;
        return parse_ppp(parser);
    }
    if (type == TYPE_NSH)
        return parse_nsh(parser);
    return is_llc_type(type) ? parse_llc(parser) : type;
}

// Returns the type that the first nibble after the label stack suggests, or 0.
DEVICE u32 parse_mpls(struct parser *parser) {
    BOUNDED for (u32 count = 0; count < MAX_MPLS_LABELS; count++) {
        parser->at = untracked(parser->at);
        if (!parser_has(parser, 4, REASON_MALFORMED_LINK))
            return 0;
        bool bottom = parser_u8(parser, 2) & 1;
        parser->at += 4;
        if (bottom) {
            u32 nibble = parser->at < parser->captured ? parser_u8(parser, 0) >> 4 : 0;
            if (nibble == 4)
                return TYPE_IPV4;
            return nibble == 6 ? TYPE_IPV6 : 0;
        }
    }
    return parser_reject(parser, REASON_TOO_MANY_HEADERS);
}

// Steps over an Ethernet header, and returns whether it was whole.
DEVICE bool parse_ethernet(struct parser *parser, u32 *type) {
    if (!parser_has(parser, ETHERNET_BYTES, REASON_MALFORMED_LINK))
        return false;
    *type = parser_u16(parser, 12);
    parser->at += ETHERNET_BYTES;
    return true;
}
