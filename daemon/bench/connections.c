#include "daemon/bench/connections.h"

#include <stdio.h>
#include <string.h>

#include "daemon/bench/traffic.h"
#include "kernels/reset.h"

enum {
    IP_AT = ETHERNET_BYTES,
    TCP_AT = IP_AT + IPV4_BYTES,
    PAYLOAD_AT = TCP_AT + TCP_BYTES,
    SECOND_MESSAGE_STEP = 11,
    HEAD_MAX_BYTES = 640,

};

// scripts/bench_lists.py lists these.
#define BLOCKED_NAME "blocked.example"
#define BLOCKED_CONTENT "bad-content"

enum offence { HARMLESS, BY_PATH, BY_NAME, BY_CONTENT };

// A head, and then text.
struct bench_message {
    u32 number;
    bool tls;
    enum offence offence;
    u32 total_bytes;
    bool roomy; // a segment can hold a head of the usual size
};

static const char body_text[] =
    "<li class=\"item\"><a href=\"/catalogue/lamps\">Desk lamp, brushed steel</a> with a weighted "
    "base, two joints and a cable of three metres.</li>\n{\"id\": 40213, \"price\": 59.90, "
    "\"stock\": [12, 0, 7], \"note\": \"delivery within five working days\"}\n<p>Orders placed "
    "before noon leave the warehouse on the same day, and returns are free for a month.</p>\n";

static const char browser_fields[] =
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0\r\n"
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8\r\n"
    "Accept-Language: en-GB,en;q=0.5\r\nAccept-Encoding: gzip, deflate, br\r\n"
    "Content-Type: text/plain\r\nConnection: keep-alive\r\n";

bool connection_starts_message(u32 step) {
    return step == 1 || step == SECOND_MESSAGE_STEP;
}

static void name_host(const struct bench_message *message, char *name, size_t size) {
    if (message->offence == BY_NAME)
        snprintf(name, size, BLOCKED_NAME);
    else
        snprintf(name, size, "w%u.example", message->number % 100000);
}

// The length has a fixed width, so that the head's own length does not depend on it.
static u32 write_request(char *head, const struct bench_message *message, const char *host) {
    static const char length_field[] = "Content-Length:%6u\r\n\r\n";
    u32 length = (u32)snprintf(head, HEAD_MAX_BYTES, "POST /%s%u HTTP/1.1\r\nHost: %s\r\n%s",
                               message->offence == BY_PATH ? "admin" : "p", message->number % 10000,
                               host, message->roomy ? browser_fields : "");
    u32 head_bytes = length + (u32)snprintf(NULL, 0, length_field, 0U);
    snprintf(head + length, HEAD_MAX_BYTES - length, length_field,
             message->total_bytes - head_bytes);
    return head_bytes;
}

static u8 *put_next(u8 *at, u32 value, u32 bytes) {
    put_be(at, value, bytes);
    return at + bytes;
}

// The name comes last, after a dozen other extensions where there is room.
static u32 write_hello(u8 *hello, const struct bench_message *message, const char *host) {
    enum { RANDOM_BYTES = 32, OTHER_BYTES = 30, BEFORE_EXTENSIONS = 52 };
    u32 name_bytes = (u32)strlen(host);
    u32 others = message->roomy ? 12 : 0;
    u32 extension_bytes = others * (4 + OTHER_BYTES) + 9 + name_bytes;
    u32 length = BEFORE_EXTENSIONS + extension_bytes;
    memset(hello, 0, length);
    u8 *at = put_next(put_next(hello, 0x160301, 3), length - 5, 2);
    at = put_next(put_next(at, 1U << 24 | (length - 9), 4), 0x0303, 2) + RANDOM_BYTES + 1;
    at = put_next(put_next(at, 0x00021301, 4), 0x0100, 2); // a cipher suite, and no compression
    at = put_next(at, extension_bytes, 2);
    for (u32 i = 0; i < others; i++)
        at = put_next(at, (0xff00 + i) << 16 | OTHER_BYTES, 4) + OTHER_BYTES;
    at = put_next(put_next(put_next(at, name_bytes + 5, 4), name_bytes + 3, 2), name_bytes, 3);
    memcpy(at, host, name_bytes + 1); // the head goes on over the NUL
    return length;
}

static void write_payload(u8 *payload, const struct bench_message *message, u32 start, u32 bytes) {
    char host[32];
    char head[HEAD_MAX_BYTES];
    name_host(message, host, sizeof host);
    u32 head_bytes =
        message->tls ? write_hello((u8 *)head, message, host) : write_request(head, message, host);
    if (message->offence == BY_CONTENT)
        head_bytes += (u32)snprintf(head + head_bytes, sizeof head - head_bytes, BLOCKED_CONTENT);
    for (u32 done = 0, piece; done < bytes; done += piece) {
        u32 at = start + done;
        u32 in_text = (at + 31 * message->number) % (sizeof body_text - 1);
        const char *from = at < head_bytes ? head + at : body_text + in_text;
        piece = min_u32(bytes - done,
                        at < head_bytes ? head_bytes - at : (u32)sizeof body_text - 1 - in_text);
        memcpy(payload + done, from, piece);
    }
}

// Of each 200 rounds, four end in an offence; in mixed traffic they are all different.
static enum offence offence_of(enum traffic_kind kind, u32 round) {
    static const enum offence mixed[200] = {
        [0] = BY_PATH, [50] = BY_NAME, [101] = BY_NAME, [150] = BY_CONTENT};
    if (kind == TRAFFIC_MIXED)
        return mixed[round % 200];
    return round % 50 ? HARMLESS : BY_PATH;
}

// Mixed traffic has bit 8 clear, and scripts/bench_lists.py sets it in its prefixes.
static u32 source_address(enum traffic_kind kind, u32 round) {
    u32 spread = round * 0x9e3779b1U;
    if (kind == TRAFFIC_MIXED)
        return spread << 1 >> 9 << 9 | (spread & 0xff);
    return 198U << 24 | 18 << 16 | (round & 0xffff); // RFC 2544's range
}

u32 connection_frame(u8 *frame, enum traffic_kind kind, u32 frame_size, u32 number, u32 step) {
    static const u8 headers[PAYLOAD_AT] = {
        2,    0, 0,    0,    0,    2,    2,    0,  0,  0,
        0,    1, 0x08, 0x00, // Ethernet
        0x45, 0, 0,    0,    0,    0,    0x40, 0,  64, PROTOCOL_TCP,
        0,    0, 0,    0,    0,    0,    198,  19, 0,  1, // IPv4
        0,    0, 0,    80,   0,    0,    0,    0,  0,  0,
        0,    0, 0x50, 0,    0xff, 0xff, 0,    0,  0,  0, // TCP
    };
    bool tls = kind == TRAFFIC_MIXED && number % 2;
    bool second = step >= SECOND_MESSAGE_STEP - (u32)tls;
    u32 packets = tls ? ROUND_PACKETS / 2 : ROUND_PACKETS; // of the connection
    u32 place = step % packets;
    u32 segment_bytes = frame_size - PAYLOAD_AT;
    u32 payload_bytes = place ? segment_bytes : 0;
    u32 first_sequence = number * 0x9e3779b1U;
    u8 *ip = frame + IP_AT;
    u8 *tcp = frame + TCP_AT;
    memcpy(frame, headers, sizeof headers);
    put_be(ip + 2, IPV4_BYTES + TCP_BYTES + payload_bytes, 2);
    put_be(ip + 12, source_address(kind, number), 4);
    put_be(tcp, 32768 + (number >> 16) * 2 + (tls && second), 2);
    put_be(tcp + 2, tls ? 443 : 80, 2);
    put_be(tcp + 4, first_sequence + (place ? 1 + (place - 1) * segment_bytes : 0), 4);
    tcp[13] = TCP_SYN;
    if (place) {
        u32 first_step = second ? SECOND_MESSAGE_STEP : 1;
        u32 segments = (second ? ROUND_PACKETS : SECOND_MESSAGE_STEP) - first_step;
        struct bench_message message = {2 * number + second, tls,
                                        second ? offence_of(kind, number) : HARMLESS,
                                        segments * segment_bytes, segment_bytes >= HEAD_MAX_BYTES};
        put_be(tcp + 8, ~first_sequence, 4);
        tcp[13] = TCP_ACK | TCP_PSH | (place == packets - 1 ? TCP_FIN : 0);
        write_payload(frame + PAYLOAD_AT, &message, (step - first_step) * segment_bytes,
                      segment_bytes);
    }
    u32 tcp_bytes = TCP_BYTES + payload_bytes;
    put_be(ip + 10, ~sum_header(ip, IPV4_BYTES), 2);
    put_be(tcp + 16,
           ~sum_fold(sum_header(ip + 12, 8) + PROTOCOL_TCP + tcp_bytes +
                     sum_bytes(team_of_width(1), tcp, tcp_bytes)),
           2);
    return place ? frame_size : LEAST_FRAME_SIZE;
}
