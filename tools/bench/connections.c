#include "tools/bench/connections.h"

#include <string.h>

#include "kernels/net/reset.h"

enum {
    IP_AT = ETHERNET_BYTES,
    TCP_AT = IP_AT + IPV4_BYTES,
    PAYLOAD_AT = TCP_AT + TCP_BYTES,
    WINDOW_AT = TCP_AT + 14,
    FIRST_PORT = 32768,
    SECOND_MESSAGE_STEP = 11,
    IMIX_SMALL = MIN_FRAME_SIZE,
    IMIX_MEDIUM = 590,
};

const char *const traffic_kind_names[] = {"http",     "mixed",     "one-flow", "new-flows",
                                          "requests", "near-miss", "two-way",  "dns",
                                          "quic",     NULL};

// SYNs fall on even steps, and so are among IMIX's seven small frames.
static u32 segment_bytes(const struct connection_writer *writer, u32 step) {
    static const u16 imix[12] = {IMIX_SMALL, IMIX_MEDIUM, IMIX_SMALL, IMIX_LARGE,
                                 IMIX_SMALL, IMIX_MEDIUM, IMIX_SMALL, IMIX_SMALL,
                                 IMIX_SMALL, IMIX_MEDIUM, IMIX_SMALL, IMIX_MEDIUM};
    if (writer->frame_size != FRAME_SIZE_IMIX)
        return writer->frame_size - PAYLOAD_AT;
    return imix[(writer->round % 12 * ROUND_PACKETS + step) % 12] - PAYLOAD_AT;
}

// Only TRAFFIC_HTTP may have bit 8 set, which scripts/bench_lists.py sets in its prefixes.
static u32 source_address(enum traffic_kind kind, u32 number) {
    u32 spread = number * 0x9e3779b1U;
    if (kind != TRAFFIC_HTTP)
        return spread << 1 >> 9 << 9 | (spread & 0xff);
    return 198U << 24 | 18 << 16 | (number & 0xffff); // RFC 2544's range
}

static void open_connection(struct connection_writer *writer, u32 number, enum head_kind head,
                            bool second) {
    u32 server = writer->kind == TRAFFIC_TWO_WAY ? number & 0xffff : 1;
    writer->sender = (struct sending_end){.address = source_address(writer->kind, number),
                                          .port = FIRST_PORT + (number >> 16) * 2 + second,
                                          .next_sequence = number * 0x9e3779b1U};
    writer->receiver = (struct sending_end){.address = 198U << 24 | 19 << 16 | server,
                                            .port = head == HEAD_TLS ? 443 : 80,
                                            .next_sequence = ~writer->sender.next_sequence};
    writer->generated->flows++;
}

static void put_frame(struct connection_writer *writer, u32 step, u32 flags, const u8 *payload,
                      u32 payload_bytes) {
    static const u8 headers[PAYLOAD_AT] = {
        2,    0, 0,    0,    0,    2,    2,    0, 0,  0,
        0,    1, 0x08, 0x00, // Ethernet
        0x45, 0, 0,    0,    0,    0,    0x40, 0, 64, PROTOCOL_TCP,
        0,    0, 0,    0,    0,    0,    0,    0, 0,  0, // IPv4
        0,    0, 0,    0,    0,    0,    0,    0, 0,  0,
        0,    0, 0x50, 0,    0xff, 0xff, 0,    0, 0,  0, // TCP
    };
    u8 *frame = (u8 *)writer->frames[step]->buffer;
    u8 *ip = frame + IP_AT;
    u8 *tcp = frame + TCP_AT;
    u32 tcp_bytes = TCP_BYTES + payload_bytes;
    memcpy(frame, headers, sizeof headers);
    memcpy(frame + PAYLOAD_AT, payload, payload_bytes);
    put_be(ip + 2, IPV4_BYTES + tcp_bytes, 2);
    put_be(ip + 12, writer->sender.address, 4);
    put_be(ip + 16, writer->receiver.address, 4);
    put_be(tcp, writer->sender.port, 2);
    put_be(tcp + 2, writer->receiver.port, 2);
    put_be(tcp + 4, writer->sender.next_sequence, 4);
    put_be(tcp + 8, flags & TCP_ACK ? writer->receiver.next_sequence : 0, 4);
    tcp[13] = flags;
    put_be(ip + 10, ~sum_header(ip, IPV4_BYTES), 2);
    put_be(tcp + 16,
           ~sum_fold(sum_header(ip + 12, 8) + PROTOCOL_TCP + tcp_bytes +
                     sum_bytes(tile_of_width(1), tcp, tcp_bytes)),
           2);
    writer->sender.next_sequence += payload_bytes + ((flags & (TCP_SYN | TCP_FIN)) != 0);
    writer->frames[step]->length = max_u32(PAYLOAD_AT + payload_bytes, MIN_FRAME_SIZE);
    writer->generated->frames++;
    writer->generated->bytes += writer->frames[step]->length;
    writer->generated->payload_bytes += payload_bytes;
}

// Fills the steps from `first` to before `end`. The last of them has `last_flags`.
static void put_message(struct connection_writer *writer, struct bench_message message, u32 first,
                        u32 end, u32 last_flags) {
    struct generated *generated = writer->generated;
    struct blocked_counts *blocked = &generated->blocked[message.violation];
    for (u32 step = first; step < end; step++)
        message.total_bytes += segment_bytes(writer, step);
    message.near_misses = writer->kind == TRAFFIC_NEAR_MISS;
    message.full_headers =
        writer->frame_size == FRAME_SIZE_IMIX || segment_bytes(writer, first) >= HEAD_MAX_BYTES;
    u32 decided_at = message_write(writer->message, &message);
    generated->requests += message.head == HEAD_HTTP;
    generated->hellos += message.head == HEAD_TLS;
    generated->split_heads += decided_at > segment_bytes(writer, first);
    blocked->messages += message.violation != HARMLESS;
    for (u32 step = first, at = 0; step < end; at += segment_bytes(writer, step++)) {
        u32 bytes = segment_bytes(writer, step);
        put_frame(writer, step, step + 1 < end ? TCP_ACK | TCP_PSH : last_flags,
                  writer->message + at, bytes);
        if (message.violation != HARMLESS && at + bytes >= decided_at) {
            blocked->frames++;
            blocked->unsearched_bytes +=
                message.violation != BY_CONTENT || at >= decided_at ? bytes : 0;
        }
    }
}

static void put_empty(struct connection_writer *writer, u32 step, u32 flags) {
    put_frame(writer, step, flags, writer->message, 0);
}

// Of each 200 rounds, four end in a violation; in mixed traffic they are all different.
static enum violation violation_of(enum traffic_kind kind, u32 round) {
    static const enum violation mixed[ROUND_CYCLE] = {
        [0] = BY_PATH, [50] = BY_HOST, [101] = BY_SERVER_NAME, [150] = BY_CONTENT};
    if (kind == TRAFFIC_HTTP)
        return round % 50 ? HARMLESS : BY_PATH;
    return kind == TRAFFIC_ONE_FLOW ? HARMLESS : mixed[round % ROUND_CYCLE];
}

static void write_two_messages(struct connection_writer *writer, enum head_kind head) {
    const u32 data = TCP_ACK | TCP_PSH;
    u32 round = writer->round;
    bool endless = writer->kind == TRAFFIC_ONE_FLOW;
    bool opens = !endless || round == writer->first_round;
    bool closes = !endless || round + 1 == writer->end_round;
    if (opens)
        open_connection(writer, round, head, false);
    put_empty(writer, 0, opens ? TCP_SYN : TCP_ACK);
    struct bench_message first = {.number = 2 * round, .head = head};
    if (head == HEAD_TLS) {
        put_message(writer, first, 1, SECOND_MESSAGE_STEP - 1, data | TCP_FIN);
        open_connection(writer, round, head, true);
        put_empty(writer, SECOND_MESSAGE_STEP - 1, TCP_SYN);
    } else {
        put_message(writer, first, 1, SECOND_MESSAGE_STEP, data);
    }
    struct bench_message second = {
        .number = 2 * round + 1, .head = head, .violation = violation_of(writer->kind, round)};
    put_message(writer, second, SECOND_MESSAGE_STEP, ROUND_PACKETS, data | (closes ? TCP_FIN : 0));
}

// With 19 requests a round, 19 rounds in a hundred end in a violation.
static void write_requests(struct connection_writer *writer) {
    enum { REQUESTS = ROUND_PACKETS - 1 };
    static const enum violation violations[] = {BY_PATH, BY_HOST, BY_CONTENT};
    u32 round = writer->round;
    open_connection(writer, round, HEAD_HTTP, false);
    put_empty(writer, 0, TCP_SYN);
    for (u32 step = 1; step < ROUND_PACKETS; step++) {
        bool last = step == REQUESTS;
        struct bench_message message = {.number = round * REQUESTS + step, .head = HEAD_HTTP};
        if (last && round * REQUESTS % 100 < REQUESTS)
            message.violation = violations[round % 3];
        put_message(writer, message, step, step + 1, TCP_ACK | TCP_PSH | (last ? TCP_FIN : 0));
    }
}

// A blocked flow is never displaced, so any violation would fill the table in time.
static void write_new_flows(struct connection_writer *writer) {
    for (u32 step = 0; step < ROUND_PACKETS; step++) {
        struct bench_message message = {.number = writer->round * ROUND_PACKETS + step,
                                        .head = HEAD_NONE};
        if (step % (ROUND_PACKETS / 2) == 0)
            message.head = step ? HEAD_TLS : HEAD_HTTP;
        open_connection(writer, message.number, message.head, false);
        put_message(writer, message, step, step + 1, TCP_SYN | TCP_PSH | TCP_FIN);
    }
}

// The ends take turns: a handshake, 14 full segments, and both FINs with the last ACK.
static void write_two_ways(struct connection_writer *writer) {
    static const u8 controls[ROUND_PACKETS] = {[0] = TCP_SYN,
                                               [1] = TCP_SYN | TCP_ACK,
                                               [2] = TCP_ACK,
                                               [ROUND_PACKETS - 3] = TCP_FIN | TCP_ACK,
                                               [ROUND_PACKETS - 2] = TCP_FIN | TCP_ACK,
                                               [ROUND_PACKETS - 1] = TCP_ACK};
    open_connection(writer, writer->round, HEAD_NONE, false);
    for (u32 step = 0; step < ROUND_PACKETS; step++) {
        if (controls[step])
            put_empty(writer, step, controls[step]);
        else
            put_frame(writer, step, TCP_ACK | TCP_PSH, writer->message,
                      segment_bytes(writer, step));
        struct sending_end sender = writer->sender;
        writer->sender = writer->receiver;
        writer->receiver = sender;
    }
}

void connections_write_round(struct connection_writer *writer) {
    bool has_tls = writer->kind == TRAFFIC_MIXED || writer->kind == TRAFFIC_NEAR_MISS;
    if (traffic_is_udp(writer->kind))
        datagrams_write_round(writer);
    else if (writer->kind == TRAFFIC_REQUESTS)
        write_requests(writer);
    else if (writer->kind == TRAFFIC_TWO_WAY)
        write_two_ways(writer);
    else if (writer->kind == TRAFFIC_NEW_FLOWS)
        write_new_flows(writer);
    else
        write_two_messages(writer, has_tls && writer->round % 2 ? HEAD_TLS : HEAD_HTTP);
}

// The TCP window falls by as much as the port rises, so the checksum stays valid.
void connection_renew(u8 *frame) {
    u32 port = frame_u16(frame, TCP_AT);
    u32 window = frame_u16(frame, WINDOW_AT);
    u32 next = port < 0xffff ? port + 1 : port + window - 0xffff;
    put_be(frame + TCP_AT, next, 2);
    put_be(frame + WINDOW_AT, port + window - next, 2);
}
