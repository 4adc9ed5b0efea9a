// The parser's position in a flow's byte stream. A stream is a series of messages, each of which
// may announce a body that is skipped. kernels/proto defines the messages.
#pragma once

#include "lib/short_names.h"

// Sequence numbers compare only within 2 GiB, so a long body is skipped in steps.
enum { MOST_SKIP_BYTES = 1 << 30, SKIP_STEP_BYTES = MOST_SKIP_BYTES / 2 };

enum stream_mode {
    STREAM_SEARCHING, // picked up in mid-stream, or the position was lost
    STREAM_MESSAGES,  // a request or a ClientHello may start at `next`
    STREAM_BODY,
    STREAM_OPAQUE, // there is nothing more to read
};

// The parser's state within a body whose end is found only by parsing it. Zero is the body's start.
// `state` has the values below, and the protocol may use the other values up to 7.
struct body_state {
    u64 size : 60;
    u64 state : 4;
};

enum {
    BODY_START = 0,
    BODY_PART_END = 3, // after data that is skipped, so `size` is not in use
    BODY_ENDED = 6,
    BODY_BROKEN = 7,
};

struct stream {
    struct body_state body;
    u32 steps_left; // SKIP_STEP_BYTES each, of a body too long to skip at once
    u32 origin;     // the sequence number where parsing began
    u32 next;       // the first byte not yet parsed or skipped; while searching, not yet seen
    u32 pending;    // how many bytes at `next` are known not to be a whole message
    u32 wanted;     // the message needs at least this many; 0 until a request line is whole

    // The latest message, to check its retransmissions. While searching, a possible start.
    u32 last_start, last_length, last_framing;
    u32 carried; // payload bytes since that message, up to MOST_SKIP_BYTES

    u8 mode;
    u8 kind;          // an enum message_kind, once a message has been recognised
    u8 fork_count;    // see stages/stream/forks.h
    bool tunnel : 1;  // after CONNECT or an upgrade, anything may follow
    bool exempt : 1;  // `on_other` does not apply
    bool in_body : 1; // `next` may lie beyond all that has been sent
    bool unsure : 1;  // bytes may have reached the server unseen; see stages/stream/unsure.h

    // See stages/stream/pick_up.h.
    bool searched_long : 1;
    bool start_buffered : 1;
    bool has_unbuffered : 1;

    bool http2 : 1; // a frame starts at `next`, and the flow's extension has the rest of the state
};

// In `wanted`, where only parsing again can tell.
enum { WANTS_ANY_BYTE = 0x7fffffff };

DEVICE bool stream_is_followed(const struct stream *stream) {
    return stream->mode == STREAM_MESSAGES || stream->mode == STREAM_BODY;
}

// The first byte that has yet to arrive, in a stream that is being parsed.
DEVICE u32 stream_awaited(const struct stream *stream) {
    return stream->next + stream->pending;
}

DEVICE void stream_skip_step(struct stream *stream) {
    stream->next += SKIP_STEP_BYTES;
    stream->steps_left--;
}

// Steps past a message of so many bytes, but not yet past its body.
DEVICE void stream_pass_bytes(struct stream *stream, u32 length, u32 framing) {
    stream->last_start = stream->next;
    stream->last_length = length;
    stream->last_framing = framing;
    stream->next += length;
    stream->pending = stream->wanted = stream->carried = 0;
}

DEVICE void stream_follow_from(struct stream *stream, u32 seq) {
    stream->mode = STREAM_MESSAGES;
    stream->origin = stream->next = seq;
    stream->pending = stream->wanted = stream->last_length = stream->carried = 0;
    stream->steps_left = stream->fork_count = 0;
    stream->start_buffered = stream->http2 = false;
}

// From now on, a message is looked for at the start of each segment.
DEVICE void stream_lose_position(struct stream *stream, bool exempt) {
    stream->mode = STREAM_SEARCHING;
    stream->exempt = exempt;
    stream->searched_long = true;
    stream->http2 = false;
    stream->pending = stream->last_length = stream->fork_count = 0;
}

// Whether so many bytes have passed that old sequence numbers may be in use again.
DEVICE bool stream_may_have_wrapped(const struct stream *stream) {
    return stream->carried == MOST_SKIP_BYTES;
}

// Another position at which the server may be parsing the stream.
struct fork {
    struct body_state body; // BODY_ENDED outside a chunked body
    u32 next;
    u32 steps_left;
};

enum { MAX_FORKS = 3 };
