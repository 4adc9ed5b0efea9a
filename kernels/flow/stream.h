// How far a flow's byte stream has been read. It is a series of messages, each of which may
// announce a body that is skipped; what those are is for kernels/proto to say.
#pragma once

#include "gpuwire/device/types.h"

// Sequence numbers compare only within 2 GiB, so a long body is skipped in steps.
enum { MOST_SKIP_BYTES = 1 << 30, SKIP_STEP_BYTES = MOST_SKIP_BYTES / 2 };

enum stream_mode {
    STREAM_SEARCHING, // picked up in mid-stream, or its place was lost
    STREAM_MESSAGES,  // a request or a ClientHello may start at `next`
    STREAM_BODY,
    STREAM_OPAQUE, // there is nothing more to read
};

// A protocol's own state within a body that it must read to find the end of. A cleared one is at
// the body's start. `state` has the values below, and the protocol may use the others up to 7.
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
    u32 steps_left; // of a body too long for `next` to skip at once
    u32 origin;     // where it was first followed from
    u32 next;    // the first byte that has been neither read nor skipped; while searching, nor seen
    u32 pending; // the bytes there that are known not to be a whole message
    u32 wanted;  // at least this many are needed; 0 until a request's first line is whole

    // The latest message, for its retransmissions. While searching, a possible start.
    u32 last_start, last_length, last_framing;
    u32 carried; // bytes since then, up to MOST_SKIP_BYTES

    u8 mode;
    u8 kind;       // of its messages, once one has been recognised
    u8 fork_count; // see streams/forks.h
    bool tunnel;   // after CONNECT or an upgrade, anything may follow
    bool exempt;   // from `on_other`
    bool in_body;  // `next` may lie beyond all that has been sent
    bool unsure;   // bytes may have reached the server unseen; see streams/unsure.h

    // See streams/search.h.
    bool searched_long;
    bool holds_start;
    bool has_unbuffered;
};

DEVICE bool stream_is_followed(const struct stream *stream) {
    return stream->mode == STREAM_MESSAGES || stream->mode == STREAM_BODY;
}

// The first byte that has yet to come, in a stream that is followed.
DEVICE u32 stream_awaited(const struct stream *stream) {
    return stream->next + stream->pending;
}

DEVICE void stream_skip_step(struct stream *stream) {
    stream->next += SKIP_STEP_BYTES;
    stream->steps_left--;
}

DEVICE void stream_follow_from(struct stream *stream, u32 seq) {
    stream->mode = STREAM_MESSAGES;
    stream->origin = stream->next = seq;
    stream->pending = stream->wanted = stream->last_length = stream->carried = 0;
    stream->steps_left = stream->fork_count = 0;
    stream->holds_start = false;
}

// Looks for a message at the start of each later segment.
DEVICE void stream_lose_place(struct stream *stream, bool exempt) {
    stream->mode = STREAM_SEARCHING;
    stream->exempt = exempt;
    stream->searched_long = true;
    stream->pending = stream->last_length = stream->fork_count = 0;
}

// Later bytes take the same sequence numbers again.
DEVICE bool stream_may_have_wrapped(const struct stream *stream) {
    return stream->carried == MOST_SKIP_BYTES;
}

// Another place at which the server may be reading the stream.
struct fork {
    struct body_state body; // BODY_ENDED outside a chunked body
    u32 next;
    u32 steps_left;
};

enum { MAX_FORKS = 3 };
