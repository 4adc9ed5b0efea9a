#include "daemon/capture/frame.h"

// From the LINKTYPE_ registry, with the two numbers that old BSD files use for raw IP.
enum {
    LINK_NULL = 0,
    LINK_OLD_RAW = 12,
    LINK_OPENBSD_RAW = 14,
    LINK_RAW = 101,
    LINK_LOOP = 108,
    LINK_COOKED = 113,
    LINK_IPV4 = 228,
    LINK_IPV6 = 229,
    LINK_COOKED_V2 = 276,
};

// The family is in the byte order of the capturing host, and each BSD numbers IPv6 differently.
static u32 loopback_type(const u8 *header) {
    u32 family = header[0] | header[3];
    if (family == 2)
        return TYPE_IPV4;
    return family == 10 || family == 24 || family == 28 || family == 30 ? TYPE_IPV6 : 0;
}

bool frame_set_link(struct frame *frame, u32 link_type) {
    struct link link = {.foreign = true, .type = link_type};
    switch (link_type) {
    case LINK_TYPE_ETHERNET:
        link = (struct link){0};
        break;
    case LINK_NULL:
    case LINK_LOOP:
        link.bytes = 4;
        link.ethertype = frame->length >= link.bytes ? loopback_type(frame->bytes) : 0;
        break;
    case LINK_COOKED:
        link.bytes = 16;
        link.ethertype = frame->length >= link.bytes ? frame_u16(frame->bytes, 14) : 0;
        break;
    case LINK_COOKED_V2:
        link.bytes = 20;
        link.ethertype = frame->length >= link.bytes ? frame_u16(frame->bytes, 0) : 0;
        break;
    case LINK_OLD_RAW:
    case LINK_OPENBSD_RAW:
    case LINK_RAW:
    case LINK_IPV4:
    case LINK_IPV6:
        link.ethertype = frame->length && frame->bytes[0] >> 4 == 6 ? TYPE_IPV6 : TYPE_IPV4;
        break;
    default:
        return false;
    }
    frame->origin.link = link;
    return true;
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
