// Starts a packet's record, parses its frame, and notes changes to the frame.
#pragma once

#include "kernels/abi/packet.h"
#include "kernels/net/parse.h"
#include "kernels/util/bytes.h"

// Clears the record for a frame that has just been received.
DEVICE void packet_arrive(struct packet *packet, u64 buffer, u32 length, u32 port, u64 time_ns) {
    bytes_clear_words(packet, sizeof *packet);
    packet->buffer = buffer;
    packet->time_ns = time_ns;
    packet->length = packet->wire_length = length;
    packet->port = port;
    packet->pipeline = NO_PIPELINE;
}

DEVICE u32 packet_seconds(const struct packet *packet) {
    return packet->steady_ns / 1000000000;
}

DEVICE bool packet_truncated(const struct packet *packet) {
    return packet->length < packet->wire_length;
}

DEVICE bool packet_is_ethernet(const struct packet *packet) {
    return !packet->link.foreign && packet->length >= ETHERNET_BYTES;
}

// The fast path, for whole TCP or UDP over IPv4 without tags or IP options. It takes a few branches
// where the parser takes thirty, gives the same result, and also sets IS_USUAL.
DEVICE bool packet_parse_usual(struct packet *packet) {
    enum { L3 = ETHERNET_BYTES, L4 = L3 + IPV4_BYTES };
    const u8 *frame = packet->data;
    if ((packet->link.foreign | packet->link.bytes) | (packet->length < L4 + TCP_BYTES))
        return false;
    u32 end = L3 + frame_u16(frame, L3 + 2);
    u32 protocol = frame[L3 + 9];
    bool tcp = protocol == PROTOCOL_TCP;
    u32 ports = frame_u32(frame, L4);
    u32 seq = frame_u32(frame, L4 + 4); // in UDP, the length and the checksum
    u32 tcp_flags = frame[L4 + 13];
    u32 payload = L4 + (tcp ? (frame[L4 + 12] >> 4) * 4 : (u32)UDP_BYTES);
    bool udp_fills = L4 + (seq >> 16) == end;
    bool plain = (frame_u32(frame, L3 - 2) >> 8) == (TYPE_IPV4 << 8 | 0x45);
    bool fragment = frame_u16(frame, L3 + 6) & 0x3fff;
    bool whole = end <= min_u32(packet->length, packet->wire_length);
    bool valid = tcp ? payload >= L4 + TCP_BYTES : protocol == PROTOCOL_UDP && udp_fills;
    if (!valid || !plain || fragment || !whole || payload > end)
        return false;
    struct headers *headers = &packet->headers;
    headers->end = end;
    headers->l3 = L3;
    headers->l4 = L4;
    headers->payload = payload;
    headers->flags = IS_USUAL | HAS_ETHERTYPE | HAS_ADDRESSES | HAS_PROTOCOL | HAS_PORTS |
                     HAS_L4_HEADER | (tcp ? HAS_TCP_FLAGS : 0);
    headers->ethertype = TYPE_IPV4;
    headers->src_port = ports >> 16;
    headers->dst_port = ports;
    headers->ip_version = 4;
    headers->protocol = protocol;
    headers->tcp_flags = tcp ? tcp_flags : 0;
    packet->seq = tcp ? seq : packet->seq;
    return true;
}

DEVICE_CALL void packet_read_headers(const struct packet *packet, struct headers *found) {
    struct headers headers = {0}; // a local copy stays in registers
    // A reassembled frame has its first fragment's lengths, which may reach beyond its own end.
    u32 limit = packet->headers.flags & IS_REASSEMBLED ? 2 * 0xffff : packet->wire_length;
    struct parser parser = {.frame = packet->data,
                            .at = packet->link.bytes,
                            .captured = packet->length,
                            .limit = limit,
                            .headers = &headers};
    u32 type = packet->link.ethertype;
    if (packet->link.foreign ? parser_has(&parser, 0, REASON_MALFORMED_LINK)
                             : parse_ethernet(&parser, &type))
        parse_from_type(&parser, type);
    *found = headers;
}

DEVICE void packet_parse_any(struct packet *packet) {
    packet_read_headers(packet, &packet->headers);
}

DEVICE void packet_read_seq(struct packet *packet) {
    if (packet->headers.flags & HAS_TCP_FLAGS)
        packet->seq = frame_u32(packet->data, packet->headers.l4 + 4);
}

DEVICE void packet_parse_unusual(struct packet *packet) {
    packet_parse_any(packet);
    packet_read_seq(packet);
}

DEVICE void packet_parse(struct packet *packet) {
    if (!packet_parse_usual(packet))
        packet_parse_unusual(packet);
}

// Stages must report what they have changed, or it may never reach the buffer.
DEVICE void packet_changed(struct packet *packet, u32 offset, u32 length) {
    packet->changed_begin = min_u32(packet->changed_end ? packet->changed_begin : 0xffff, offset);
    packet->changed_end = max_u32(packet->changed_end, offset + length);
    packet_read_seq(packet);
}

DEVICE void packet_store_u16(struct packet *packet, u32 offset, u32 value) {
    packet->data[offset] = value >> 8;
    packet->data[offset + 1] = value;
    packet_changed(packet, offset, 2);
}

// A drop that no stage asked for.
DEVICE void packet_drop(struct packet *packet, enum reason reason) {
    packet->outcome = (struct outcome){.verdict = VERDICT_DROP, .reason = (u8)reason};
}
