// Writes the link and IP headers of a frame that the data plane generates from a received one.
#pragma once

#include "kernels/net/nflog.h"
#include "kernels/net/tags.h"
#include "kernels/util/checksum.h"

DEVICE void put_be(u8 *at, u32 value, u32 bytes) {
    for (u32 i = 0; i < bytes; i++)
        at[i] = value >> 8 * (bytes - 1 - i);
}

// `frame` has `length` bytes, and starts with a copy of the packet's link headers. This corrects
// the lengths in them: those of IEEE 802.3, PPPoE and NFLOG.
DEVICE void write_link_lengths(const struct packet *packet, u8 *frame, u32 length) {
    enum { PPPOE_LENGTH = 4 };
    struct tag tag = tag_first(packet);
    for (;; tag = tag_next(packet, tag)) {
        bool in_capture_header = packet->link.foreign && tag.at == tags_begin(packet);
        if (tag.type < TYPE_LOWEST && !in_capture_header)
            put_be(frame + tag.at - 2, length - tag.at, 2);
        if (tag.at >= tags_end(packet))
            break;
    }
    if (tag.type == TYPE_PPPOE)
        put_be(frame + tag.at + PPPOE_LENGTH, length - tag.at - PPPOE_LENGTH - 2, 2);
    if (packet->link.type == LINK_TYPE_NFLOG)
        nflog_write_length(frame + packet->link.bytes, length - packet->link.bytes);
}

// Returns the header's length. `answer` swaps the source and the destination.
DEVICE u32 write_ip_header(const struct packet *packet, bool answer, u32 payload_bytes, u8 *ip) {
    enum { HOP_LIMIT = 64, DONT_FRAGMENT = 0x40 };
    const struct headers *headers = &packet->headers;
    u32 size = address_bytes(headers);
    u32 length = headers->ip_version == 4 ? IPV4_BYTES : IPV6_BYTES;
    u8 *addresses = ip + length - 2 * size;
    bytes_clear(ip, length);
    bytes_copy(addresses + (answer ? size : 0), packet->data + src_address_offset(headers), size);
    bytes_copy(addresses + (answer ? 0 : size), packet->data + dst_address_offset(headers), size);
    if (headers->ip_version == 6) {
        ip[0] = 0x60;
        put_be(ip + 4, payload_bytes, 2);
        ip[6] = headers->protocol;
        ip[7] = HOP_LIMIT;
        return length;
    }
    ip[0] = 0x45;
    put_be(ip + 2, IPV4_BYTES + payload_bytes, 2);
    ip[6] = DONT_FRAGMENT;
    ip[8] = HOP_LIMIT;
    ip[9] = headers->protocol;
    put_be(ip + 10, ~sum_header(ip, IPV4_BYTES), 2);
    return length;
}
