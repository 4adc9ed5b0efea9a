#include "daemon/pcapfile/frame.h"

#include <linux/if_ether.h>
#include <pcap/pcap.h>

#include "kernels/net/nflog.h"
#include "lib/region.h"

// A file holds LINKTYPE_ numbers. They equal libpcap's DLT_ numbers, except those for raw IP, of
// which old BSD files use two more.
enum { LINK_OLD_RAW = 12, LINK_OPENBSD_RAW = 14, LINK_RAW = 101 };

// The family is in the byte order of the capturing host, and each BSD numbers IPv6 differently.
static u32 loopback_type(const u8 *header) {
    u32 family = header[0] | header[3];
    if (family == 2)
        return TYPE_IPV4;
    return family == 10 || family == 24 || family == 28 || family == 30 ? TYPE_IPV6 : 0;
}

// The PPP header lies at `at`. HDLC's address and control bytes may have been left out (RFC 1661
// section 6.6). Under Cisco's two addresses they are followed by an Ethernet type (RFC 1547).
static void read_ppp(const struct frame *frame, u32 at, struct link *link) {
    enum { ALL_STATIONS = 0xff, CISCO_UNICAST = 0x0f, CISCO_BROADCAST = 0x8f };
    u32 address = at + 2 <= frame->length ? frame->bytes[at] : 0;
    if (address == CISCO_UNICAST || address == CISCO_BROADCAST) {
        link->bytes = at + 4;
        link->ethertype = frame->length >= link->bytes ? frame_u16(frame->bytes, at + 2) : 0;
        return;
    }
    struct headers unused = {0};
    struct parser parser = {.frame = frame->bytes,
                            .at = address == ALL_STATIONS ? at + 2 : at,
                            .captured = frame->length,
                            .limit = frame->length,
                            .headers = &unused};
    link->ethertype = parse_ppp(&parser);
    link->bytes = parser.at;
}

// A header of four bytes, and then attributes of a length, a type and a padded value. One holds the
// packet, and another its Ethernet type, which is zero for what the host itself sends.
static void read_nflog(const struct frame *frame, struct link *link) {
    enum { HEADER_BYTES = 4, MAX_BYTES = 0x8000, PACKET_HEADER = 1, PAYLOAD = 9 };
    enum { FAMILY_IPV4 = 2, FAMILY_IPV6 = 10 };
    const u8 *bytes = frame->bytes;
    u32 end = min_u32(frame->length, MAX_BYTES); // the parser's offsets have 16 bits
    u32 ethertype = 0;
    link->bytes = HEADER_BYTES;
    for (u32 at = HEADER_BYTES, length; at + 4 <= end; at += round_up(length, 4)) {
        bool big_endian = nflog_is_big_endian(bytes + at);
        u32 type = bytes[at + (big_endian ? 3 : 2)];
        length = big_endian ? frame_u16(bytes, at) : __builtin_bswap16(frame_u16(bytes, at));
        if (length < 4)
            return;
        if (type == PACKET_HEADER && at + 6 <= end)
            ethertype = frame_u16(bytes, at + 4);
        if (type != PAYLOAD)
            continue;
        if (bytes[0] == FAMILY_IPV4 || bytes[0] == FAMILY_IPV6)
            ethertype = bytes[0] == FAMILY_IPV4 ? TYPE_IPV4 : TYPE_IPV6;
        link->bytes = at + 4;
        link->ethertype = ethertype;
        return;
    }
}

bool frame_set_link(struct frame *frame, u32 link_type) {
    struct link link = {.foreign = true, .type = link_type};
    switch (link_type) {
    case LINK_TYPE_ETHERNET:
        link = (struct link){0};
        break;
    case DLT_NULL:
    case DLT_LOOP:
        link.bytes = 4;
        link.ethertype = frame->length >= link.bytes ? loopback_type(frame->bytes) : 0;
        break;
    case DLT_LINUX_SLL:
        link.bytes = 16;
        link.ethertype = frame->length >= link.bytes ? frame_u16(frame->bytes, 14) : 0;
        break;
    case DLT_LINUX_SLL2:
        link.bytes = 20;
        link.ethertype = frame->length >= link.bytes ? frame_u16(frame->bytes, 0) : 0;
        break;
    case LINK_OLD_RAW:
    case LINK_OPENBSD_RAW:
    case LINK_RAW:
    case DLT_IPV4:
    case DLT_IPV6:
        link.ethertype = frame->length && frame->bytes[0] >> 4 == 6 ? TYPE_IPV6 : TYPE_IPV4;
        break;
    case DLT_PPP:
    case DLT_PPP_SERIAL:
        read_ppp(frame, 0, &link);
        break;
    case DLT_PPP_WITH_DIR:
        read_ppp(frame, 1, &link);
        break;
    case DLT_PPP_PPPD: // the direction takes the place of the address
        read_ppp(frame, 2, &link);
        break;
    case DLT_PPP_ETHER: // a code other than 0 marks discovery
        link.ethertype = frame->length > 1 && frame->bytes[1] ? ETH_P_PPP_DISC : TYPE_PPPOE;
        break;
    case LINK_TYPE_NFLOG:
        read_nflog(frame, &link);
        break;
    default:
        return false;
    }
    frame->origin.link = link;
    return true;
}

struct phrase link_type_name(u32 link_type) {
    struct phrase phrase = {"which libpcap has no name for"};
    const char *name = pcap_datalink_val_to_name((int)link_type);
    if (name)
        snprintf(phrase.text, sizeof phrase.text, "%s (%s)", name,
                 pcap_datalink_val_to_description((int)link_type));
    return phrase;
}

u32 frame_link_type(const struct frame *frame) {
    return frame->origin.link.foreign ? frame->origin.link.type : LINK_TYPE_ETHERNET;
}

struct headers frame_headers(const struct frame *frame) {
    struct packet packet = {.data = (u8 *)frame->bytes,
                            .length = frame->length,
                            .wire_length = frame->origin.wire_length,
                            .link = frame->origin.link};
    packet_parse(&packet);
    return packet.headers;
}
