// Whole TCP connections as a client sends them, in rounds of 20 packets.
//
// An HTTP round is a SYN and two POST requests with text bodies, in 19 full segments. A TLS round
// is two connections, each a SYN, a ClientHello and text in 9 segments. The last segment carries
// the FIN. One message in a hundred is meant to be blocked, and is the last of its connection.
#pragma once

#include "gpuwire/device/plain.h"
#include "lib/short_names.h"

enum {
    ROUND_PACKETS = 20,
    ROUND_CYCLE = 200, // this many rounds hold each kind of violation in its proportion
    FRAME_SIZE_IMIX = 0,
    MIN_FRAME_SIZE = 64,
    IMIX_LARGE = 1514,
    MIN_WHOLE_MESSAGE_FRAME_SIZE = 160,
    MAX_FRAME_SIZE = 9216,
    HEAD_MAX_BYTES = 640,
    DNS_FRAME_SIZE = 86,
    QUIC_FRAME_SIZE = 1242, // the shortest that a server accepts
};

enum traffic_kind {
    TRAFFIC_HTTP,      // from 198.18.0.0/16; the blocked requests are for /admin
    TRAFFIC_MIXED,     // half TLS, from anywhere; blocked by path, host, server name or content
    TRAFFIC_ONE_FLOW,  // HTTP rounds that go on with one connection; none is blocked
    TRAFFIC_NEW_FLOWS, // each packet is a connection, with SYN, payload and FIN; none is blocked
    TRAFFIC_REQUESTS,  // each segment is a request
    TRAFFIC_NEAR_MISS, // mixed, with bodies that are made of near misses of listed literals
    TRAFFIC_TWO_WAY,   // both ends' segments, without messages, to 65,536 servers
    TRAFFIC_DNS,       // each packet is a query over UDP
    TRAFFIC_QUIC,      // each packet is an Initial with a whole ClientHello
};

static inline bool traffic_is_udp(enum traffic_kind kind) {
    return kind == TRAFFIC_DNS || kind == TRAFFIC_QUIC;
}

extern const char *const traffic_kind_names[];

// Why a message is meant to be blocked. scripts/bench_lists.py lists the name and the content.
enum violation { HARMLESS, BY_PATH, BY_HOST, BY_SERVER_NAME, BY_CONTENT, BY_QUERY, VIOLATION_END };

enum head_kind { HEAD_HTTP, HEAD_TLS, HEAD_NONE };

// What a connection carries: a request or a ClientHello, and then text.
struct bench_message {
    u32 number;
    enum head_kind head;
    enum violation violation;
    bool near_misses;  // fill the body with near misses of listed literals, and not text
    bool full_headers; // make the head as large as a browser's
    u32 total_bytes;
};

struct blocked_counts {
    u64 messages;
    u64 frames;           // from the one that shows the violation to the end of the connection
    u64 unsearched_bytes; // of their payload, which a content filter after the others never sees
};

// What has been generated. Every member is a count, and can be summed over laps.
struct generated {
    u64 flows, frames, bytes, payload_bytes;
    u64 requests, hellos, queries;
    u64 split_heads; // heads that span segments
    struct blocked_counts blocked[VIOLATION_END];
};

struct sending_end {
    u32 address, port, next_sequence;
};

struct connection_writer {
    enum traffic_kind kind;
    u32 frame_size;
    u32 first_round, end_round;
    struct generated *generated;

    u32 round;
    struct gw_plain_descriptor *frames[ROUND_PACKETS]; // with the buffers to write the round to

    struct sending_end sender, receiver; // of the next frame
    u8 message[ROUND_PACKETS / 2 * MAX_FRAME_SIZE + HEAD_MAX_BYTES];
};

// Writes a round and sets its lengths. Set `round` and `frames` first, and write the rounds in
// order.
void connections_write_round(struct connection_writer *writer);

// What that does for DNS and QUIC.
void datagrams_write_round(struct connection_writer *writer);

// Turns a frame of TRAFFIC_NEW_FLOWS into one of a new connection.
void connection_renew(u8 *frame);

// Needs HEAD_MAX_BYTES to spare. Returns how many bytes a filter must see to decide on it.
u32 message_write(u8 *bytes, const struct bench_message *message);

// Markup, JSON and sentences of made-up words, too varied for a matcher's caches. The same seed
// gives the same bytes.
void prose_fill(u8 *bytes, u32 length, u32 seed);
