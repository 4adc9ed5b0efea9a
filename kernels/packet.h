// The record that receive, process and send hand to each other.
#pragma once

#include "kernels/parse.h"
#include "kernels/platform/lanes.h"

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
};

ASSERT_SPREAD_OVER_BANKS(struct packet);

// Queues call this, and then override what they know better.
DEVICE void packet_arrive(struct packet *packet, u64 buffer, u32 length, u32 port, u64 time_ns) {
#ifdef __CUDACC__
    *packet = {};
#else
    *packet = (struct packet){0};
#endif
    packet->buffer = buffer;
    packet->time_ns = time_ns;
    packet->length = packet->wire_length = length;
    packet->port = port;
    packet->pipeline = NO_PIPELINE;
}

DEVICE u32 packet_seconds(const struct packet *packet) {
    return packet->time_ns / 1000000000;
}

DEVICE bool packet_truncated(const struct packet *packet) {
    return packet->length < packet->wire_length;
}

DEVICE bool packet_is_ethernet(const struct packet *packet) {
    return !packet->link.foreign && packet->length >= ETHERNET_BYTES;
}

DEVICE void packet_parse(struct packet *packet) {
    struct headers headers = packet->headers; // a local copy stays in registers
    struct parser parser = {packet->data, packet->link.bytes, packet->length, packet->wire_length,
                            &headers};
    u32 type = packet->link.ethertype;
    if (packet->link.foreign ? parser_has(&parser, 0, REASON_MALFORMED_LINK)
                             : parse_ethernet(&parser, &type))
        parse_from_type(&parser, type);
    packet->headers = headers;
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
