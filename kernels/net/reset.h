// Builds the TCP resets that end a connection, from the packet that was dropped.
#pragma once

#include "kernels/net/nflog.h"
#include "kernels/net/segment.h"
#include "kernels/net/tags.h"
#include "kernels/stages/forward.h"
#include "kernels/util/checksum.h"

// Never in answer to a reset (RFC 9293 section 3.5.2), nor to a group address. A SYN has left the
// receiver nothing to end.
DEVICE u32 resets_possible(const struct pipeline *pipeline, const struct packet *packet) {
    const struct headers *headers = &packet->headers;
    if (!packet_is_segment(packet) || headers->tcp_flags & TCP_RST ||
        headers->flags & HAS_UNANSWERABLE_TAG ||
        headers->l3 + IPV6_BYTES + TCP_BYTES > OWN_FRAME_BYTES ||
        (packet_is_ethernet(packet) && (packet->data[0] | packet->data[MAC_BYTES]) & 1))
        return 0;
    bool ends_there = pipeline->forward && headers->tcp_flags & TCP_ACK;
    return ends_there ? RESET_SENDER | RESET_RECEIVER : RESET_SENDER;
}

DEVICE void put_be(u8 *at, u32 value, u32 bytes) {
    for (u32 i = 0; i < bytes; i++)
        at[i] = value >> 8 * (bytes - 1 - i);
}

// `frame` has `length` bytes, and starts with a copy of the packet's link headers. This puts right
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

// Returns the header's length. `answer` swaps the ends.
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

// A reset counts only with the very number that its receiver expects (RFC 5961 section 3.2).
DEVICE void reset_write_tcp(const struct packet *packet, bool answer, u8 *tcp) {
    const struct headers *headers = &packet->headers;
    u32 acknowledged = headers->tcp_flags & TCP_ACK ? frame_u32(packet->data, headers->l4 + 8) : 0;
    u32 sent_end = packet_data_end_seq(packet) + (headers->tcp_flags & TCP_FIN);
    u32 address_size = 2 * address_bytes(headers);
    bytes_clear(tcp, TCP_BYTES);
    put_be(tcp, answer ? headers->dst_port : headers->src_port, 2);
    put_be(tcp + 2, answer ? headers->src_port : headers->dst_port, 2);
    put_be(tcp + 4, answer ? acknowledged : packet_first_data_seq(packet) + packet->reset_offset,
           4);
    put_be(tcp + 8, answer ? sent_end : acknowledged, 4);
    tcp[12] = TCP_BYTES / 4 << 4;
    tcp[13] = TCP_RST | TCP_ACK;
    u32 sum = sum_header(tcp - address_size, address_size + TCP_BYTES);
    put_be(tcp + 16, ~sum_fold(sum + PROTOCOL_TCP + TCP_BYTES), 2);
}

// Makes `reset` a packet whose frame is in `frame`, which holds OWN_FRAME_BYTES. It keeps the tags
// and labels, and the one for the receiver gets the addresses that `forward` would give it.
DEVICE void reset_build(const struct program *program, const struct packet *packet, u32 target,
                        struct packet *reset, u8 *frame) {
    const struct headers *headers = &packet->headers;
    bool answer = target == RESET_SENDER;
    bytes_copy(frame, packet->data, headers->l3);
    u32 ip_bytes = write_ip_header(packet, answer, TCP_BYTES, frame + headers->l3);
    reset_write_tcp(packet, answer, frame + headers->l3 + ip_bytes);
    *reset = *packet;
    reset->data = frame;
    reset->length = reset->wire_length = headers->l3 + ip_bytes + TCP_BYTES;
    reset->egress = answer ? packet->port : packet->egress;
    write_link_lengths(packet, frame, reset->length);
    struct forward_options back = {0, true, false, false, {0}, {0}};
    u32 forward = program->pipelines[packet->pipeline].forward;
    if (packet_is_ethernet(packet))
        forward_rewrite(answer ? &back : PROGRAM_AT(program, struct forward_options, forward),
                        reset);
}
