// Sends a fuzzer's bytes through the filters as one stream: whole, and then in jumbled pieces.
#pragma once

#include "tests/fuzz/support/fuzz.h"
#include "tests/unit/support/solo.h"

static const char stream_spec[] = FUZZ_PIPELINE(
    "http_filter: {max_head: 512, rules: [{path: '/a*n', action: drop},"
    "  {host: [.b.c, '::1'], action: drop}, {method: PUT, header: {X: '*y'}, action: drop}]},"
    "tls_filter: {max_head: 512, rules: [{sni: .b.c, action: drop}]},"
    "dns_filter: {max_head: 512, rules: [{query: .b.c, action: drop}]},"
    "content_filter: {rules: [{contains: [q, GET /abcd], nocase: true, action: count}]}");

enum { MOST_STREAM_BYTES = 8192, MOST_PIECES = 64 };

// The server's. Both copies of a stream need the same, since the filters read port 53 as DNS.
static u32 stream_port = 80;

// Returns whether it was dropped. `offset` is -1 for the SYN.
static inline bool send_piece(struct solo *solo, u32 connection, int offset, struct text payload) {
    enum { TCP_AT = ETHERNET_BYTES + IPV4_BYTES, PAYLOAD_AT = TCP_AT + TCP_BYTES };
    u8 frame[PAYLOAD_AT + MOST_STREAM_BYTES];
    memset(frame, 0, PAYLOAD_AT);
    put_be(frame + 12, 0x080045, 3);
    frame[ETHERNET_BYTES + 9] = PROTOCOL_TCP;
    put_be(frame + TCP_AT, connection << 16 | stream_port, 4);
    put_be(frame + ETHERNET_BYTES + 12, connection, 4);
    put_be(frame + TCP_AT + 4, (u32)offset - 20, 4);
    put_be(frame + TCP_AT + 12, 0x5000 | (offset < 0 ? TCP_SYN : TCP_ACK), 2);
    memcpy(frame + PAYLOAD_AT, payload.bytes, payload.length);
    u32 length = PAYLOAD_AT + payload.length;
    u64 time_ns = connection * 1000000000000ULL; // so that earlier ones have timed out
    return solo_judge(solo, frame, length, length, time_ns).outcome.verdict == VERDICT_DROP;
}

static inline u32 next_below(u64 *random, u32 limit) {
    *random = *random * 6364136223846793005 + 1442695040888963407;
    return (u32)(*random >> 33) % limit;
}

static inline bool send_jumbled(struct solo *solo, u32 connection, struct text stream, u64 random) {
    struct segment pieces[MOST_PIECES];
    u32 count = 0;
    for (u32 at = 0, end; at < stream.length; at = end, count++) {
        u32 left = stream.length - at;
        end = count + 1 == MOST_PIECES ? stream.length
                                       : at + 1 + next_below(&random, min_u32(left, 40));
        u32 start = at - next_below(&random, min_u32(at, 8) + 1);
        u32 place = next_below(&random, count + 1);
        if (place != count)
            pieces[count] = pieces[place];
        pieces[place] = (struct segment){text_from(text_before(stream, end), start), start};
    }
    bool dropped = false;
    for (u32 i = 0; i < count; i++)
        dropped |= send_piece(solo, connection, (int)pieces[i].seq, pieces[i].text);
    return dropped;
}

static inline bool has_later_hello(struct text stream) {
    return memmem(stream.bytes + 1, stream.length - 1, "\x16\x03", 2);
}

static inline void fuzz_stream(struct text stream) {
    static struct solo *solo;
    static u32 connection;
    if (!solo)
        solo = solo_create(fuzz_program(stream_spec), 64);
    if (!stream.length || stream.length > MOST_STREAM_BYTES)
        return;
    u64 random = 0;
    for (u32 i = 0; i < stream.length; i++)
        random = random * 31 + stream.bytes[i];

    send_piece(solo, ++connection, -1, TEXT(""));
    bool whole = send_piece(solo, connection, 0, stream);
    bool place_lost = false;
    bool opaque = false;
    for (u32 i = 0; i < solo->engine_state.flows.bucket_count * BUCKET_FLOWS; i++) {
        struct flow *flow = &solo->engine_state.flows.flows[i].flow;
        place_lost |= flow->stream.searched_long;
        opaque |= flow->stream.mode == STREAM_OPAQUE && flow->seen_s == (u16)(connection * 1000);
        flow->stream.searched_long = false;
    }
    send_piece(solo, ++connection, -1, TEXT(""));
    bool jumbled = send_jumbled(solo, connection, stream, random);
    // Where the segments start does matter once the place is lost, and for a ClientHello that
    // follows an unknown protocol.
    REQUIRE(jumbled == whole || (!whole && (place_lost || (opaque && has_later_hello(stream)))));
    send_jumbled(solo, ++connection, stream, random); // in mid-stream
    for (u32 i = 0; i < solo->engine_state.flows.bucket_count * BUCKET_FLOWS; i++)
        solo->engine_state.flows.flows[i].flow.stream.searched_long = false;
}
