// The record that receive, process and send hand to each other.
#pragma once

#include "kernels/net/parse.h"
#include "kernels/util/bytes.h"

enum { NO_PIPELINE = 0xff };

// The ends of a dropped segment.
enum { RESET_SENDER = 1, RESET_RECEIVER = 2 };

// What stands before the network layer. Only captures have anything but Ethernet.
struct link {
    u16 foreign;   // not Ethernet, so the other fields apply
    u16 type;      // as capture files number it
    u16 bytes;     // of the link's header
    u16 ethertype; // of what follows it
};

struct packet {
    u64 buffer;       // where the frame lies in its queue's memory
    u8 *data;         // the bytes that stages work on: the buffer itself, or a copy
    u64 time_ns;      // of arrival, since the epoch
    u64 steady_ns;    // the same by a clock that never steps back, for flows and rates
    u64 send_time_ns; // 0 for at once; only a queue that sends on time heeds it
    u32 length;
    u32 wire_length;                // greater than `length` if a capture cut the frame
    u32 changed_begin, changed_end; // the bytes to write back
    union {
        u32 scratch;      // offset of `length` bytes that stages may use
        u32 reply_detail; // once the verdict is to respond; see respond/tables.h
    };
    u32 last_note;
    u32 note_count;
    struct headers headers;
    struct link link;
    struct outcome outcome;
    struct outcome would; // the first decision that a dry run held back
    u8 port, egress, pipeline;
    u8 ip_checksum, l4_checksum;
    bool copied : 1; // a copy was sent, so the buffer is free
    bool notes_lost : 1;
    u8 processor;     // in a worker that has several
    u8 held;          // the line, counted from 1, where a copy waits for its time
    u8 resets;        // to send, and later those that were sent
    u8 reply;         // an enum reply_kind
    u16 reset_offset; // of the first byte that the receiver lacks
    u64 padding;      // see ASSERT_SPREAD_OVER_BANKS
};

ASSERT_SPREAD_OVER_BANKS(struct packet);

// Queues call this, and then override what they know better.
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

// Most frames are TCP or UDP over IPv4, whole and with neither tags nor IP options. Finding that
// out takes a few branches, where the parser takes thirty. It gives the parser's result, and
// IS_USUAL.
DEVICE bool packet_parse_usual(struct packet *packet) {
    enum { L3 = ETHERNET_BYTES, L4 = L3 + IPV4_BYTES };
    const u8 *frame = packet->data;
    if (packet->link.foreign || packet->link.bytes || packet->length < L4 + TCP_BYTES)
        return false;
    u32 end = L3 + frame_u16(frame, L3 + 2);
    u32 protocol = frame[L3 + 9];
    bool tcp = protocol == PROTOCOL_TCP;
    u32 payload = L4 + (tcp ? (frame[L4 + 12] >> 4) * 4 : (u32)UDP_BYTES);
    bool udp_fills = L4 + frame_u16(frame, L4 + 4) == end;
    bool plain = (frame_u32(frame, L3 - 2) >> 8) == (TYPE_IPV4 << 8 | 0x45);
    bool fragment = frame_u16(frame, L3 + 6) & 0x3fff;
    bool whole = end <= min_u32(packet->length, packet->wire_length);
    bool sound = tcp ? payload >= L4 + TCP_BYTES : protocol == PROTOCOL_UDP && udp_fills;
    if (!sound || !plain || fragment || !whole || payload > end)
        return false;
    struct headers *headers = &packet->headers;
    headers->end = end;
    headers->l3 = L3;
    headers->l4 = L4;
    headers->payload = payload;
    headers->flags = IS_USUAL | HAS_ETHERTYPE | HAS_ADDRESSES | HAS_PROTOCOL | HAS_PORTS |
                     HAS_L4_HEADER | (tcp ? HAS_TCP_FLAGS : 0);
    headers->ethertype = TYPE_IPV4;
    headers->src_port = frame_u16(frame, L4);
    headers->dst_port = frame_u16(frame, L4 + 2);
    headers->ip_version = 4;
    headers->protocol = protocol;
    headers->tcp_flags = tcp ? frame[L4 + 13] : 0;
    return true;
}

DEVICE_CALL void packet_parse_any(struct packet *packet) {
    struct headers headers = packet->headers; // a local copy stays in registers
    struct parser parser = {packet->data, packet->link.bytes, packet->length, packet->wire_length,
                            &headers};
    u32 type = packet->link.ethertype;
    if (packet->link.foreign ? parser_has(&parser, 0, REASON_MALFORMED_LINK)
                             : parse_ethernet(&parser, &type))
        parse_from_type(&parser, type);
    packet->headers = headers;
}

DEVICE void packet_parse(struct packet *packet) {
    if (!packet_parse_usual(packet))
        packet_parse_any(packet);
}

// Stages must report what they change, or it may never reach the buffer.
DEVICE void packet_changed(struct packet *packet, u32 offset, u32 length) {
    packet->changed_begin = packet->changed_end ? min_u32(packet->changed_begin, offset) : offset;
    packet->changed_end = max_u32(packet->changed_end, offset + length);
}

DEVICE void packet_store_u16(struct packet *packet, u32 offset, u32 value) {
    packet->data[offset] = value >> 8;
    packet->data[offset + 1] = value;
    packet_changed(packet, offset, 2);
}

// A drop that no stage asked for.
DEVICE void packet_drop(struct packet *packet, enum reason reason) {
    struct outcome outcome = {VERDICT_DROP, (u8)reason, 0, 0};
    packet->outcome = outcome;
}
