#include "daemon/bench/connections.h"

#include <stdio.h>
#include <string.h>

#include "daemon/bench/traffic.h"
#include "kernels/sum.h"

enum {
    IP_AT = ETHERNET_BYTES,
    TCP_AT = IP_AT + IPV4_BYTES,
    PAYLOAD_AT = TCP_AT + TCP_BYTES,
    SECOND_REQUEST_STEP = 11,
    HEAD_MAX_BYTES = 512,
};

enum { FIN = 0x01, SYN = 0x02, PSH = 0x08, ACK = 0x10 };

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

bool connection_starts_request(u32 step) {
    return step == 1 || step == SECOND_REQUEST_STEP;
}

static void put_u16(u8 *at, u32 value) {
    at[0] = value >> 8;
    at[1] = value;
}

static void put_u32(u8 *at, u32 value) {
    put_u16(at, value >> 16);
    put_u16(at + 2, value);
}

// The length has a fixed width, so that the head's own length does not depend on it.
static u32 write_head(char *head, u32 request, u32 total_bytes, u32 segment_bytes) {
    static const char length_field[] = "Content-Length:%6u\r\n\r\n";
    u32 length =
        (u32)snprintf(head, HEAD_MAX_BYTES, "POST /%s%u HTTP/1.1\r\nHost: w%u.example\r\n%s",
                      request % 100 == 0 ? "admin" : "p", request % 10000, request % 1000,
                      segment_bytes >= HEAD_MAX_BYTES ? browser_fields : "");
    u32 head_bytes = length + (u32)snprintf(NULL, 0, length_field, 0U);
    snprintf(head + length, HEAD_MAX_BYTES - length, length_field, total_bytes - head_bytes);
    return head_bytes;
}

static void write_payload(u8 *payload, u32 segment_bytes, u32 number, u32 step) {
    bool second = step >= SECOND_REQUEST_STEP;
    u32 first_step = second ? SECOND_REQUEST_STEP : 1;
    u32 segments = (second ? CONNECTION_PACKETS : SECOND_REQUEST_STEP) - first_step;
    char head[HEAD_MAX_BYTES];
    u32 head_bytes = write_head(head, 2 * number + second, segments * segment_bytes, segment_bytes);
    u32 start = (step - first_step) * segment_bytes;
    for (u32 done = 0, piece; done < segment_bytes; done += piece) {
        u32 at = start + done;
        u32 in_text = (at + 31 * number) % (sizeof body_text - 1);
        const char *from = at < head_bytes ? head + at : body_text + in_text;
        piece = min_u32(segment_bytes - done,
                        at < head_bytes ? head_bytes - at : (u32)sizeof body_text - 1 - in_text);
        memcpy(payload + done, from, piece);
    }
}

u32 connection_frame(u8 *frame, u32 frame_size, u32 number, u32 step) {
    static const u8 headers[PAYLOAD_AT] = {
        2,    0, 0,    0,    0,    2,    2,    0,  0,  0,
        0,    1, 0x08, 0x00, // Ethernet
        0x45, 0, 0,    0,    0,    0,    0x40, 0,  64, PROTOCOL_TCP,
        0,    0, 0,    0,    0,    0,    198,  19, 0,  1, // IPv4
        0,    0, 0,    80,   0,    0,    0,    0,  0,  0,
        0,    0, 0x50, 0,    0xff, 0xff, 0,    0,  0,  0, // TCP
    };
    u32 segment_bytes = frame_size - PAYLOAD_AT;
    u32 payload_bytes = step ? segment_bytes : 0;
    u32 first_sequence = number * 0x9e3779b1U;
    u8 *ip = frame + IP_AT;
    u8 *tcp = frame + TCP_AT;
    memcpy(frame, headers, sizeof headers);
    put_u16(ip + 2, IPV4_BYTES + TCP_BYTES + payload_bytes);
    put_u32(ip + 12, 198U << 24 | 18 << 16 | (number & 0xffff)); // RFC 2544's range
    put_u16(tcp, 32768 + (number >> 16));
    put_u32(tcp + 4, first_sequence + (step ? 1 + (step - 1) * segment_bytes : 0));
    tcp[13] = SYN;
    if (step) {
        put_u32(tcp + 8, ~first_sequence);
        tcp[13] = ACK | PSH | (step == CONNECTION_PACKETS - 1 ? FIN : 0);
        write_payload(frame + PAYLOAD_AT, segment_bytes, number, step);
    }
    u32 tcp_bytes = TCP_BYTES + payload_bytes;
    put_u16(ip + 10, ~sum_header(ip, IPV4_BYTES));
    put_u16(tcp + 16, ~sum_fold(sum_header(ip + 12, 8) + PROTOCOL_TCP + tcp_bytes +
                                sum_bytes(team_of_width(1), tcp, tcp_bytes)));
    return step ? frame_size : LEAST_FRAME_SIZE;
}
