// A stream is unsure from the time that it is picked up, restored or timed out until its reading
// next moves on. Meanwhile bytes may have reached the server on another path, or the ports may have
// gone to another connection. Then the gap before a segment never closes, and waiting for that
// would leave the connection unfiltered.
#pragma once

#include "kernels/stages/stream/read.h"

// Looks for the place anew. If the gap is real after all, its first byte must not complete what has
// passed.
DEVICE void stream_abandon_place(struct reading *reading) {
    enum { GAP_GUARD_SECONDS = 600 };
    struct flow *flow = reading->call.flow;
    if (flow_has_unread(flow))
        flow_set_guard(flow, GUARD_GAP, stream_awaited(reading->stream),
                       reading->lessee.now_s + GAP_GUARD_SECONDS);
    stream_lose_place(reading->stream, false);
}

// Such a segment is a retransmission or a part of the body, unless it lies too far back for either.
DEVICE void stream_take_behind_in_doubt(struct reading *reading, struct segment segment) {
    const struct stream *stream = reading->stream;
    u32 behind = stream->next - segment.seq;
    bool own = behind <= stream->next - stream->origin && behind <= BACKLOG_BYTES;
    if (own || stream->in_body || message_likeness(segment.text) != LIKE_SURELY)
        return;
    if (behind > BACKLOG_BYTES)
        stream_abandon_place(reading);
    else
        stream_glance(reading, segment.text, true);
}

// If the gap closes, what looks like a blocked message beyond it may turn out to be a part of a
// body. So only the packet is dropped, each time that it comes, and the connection is not blocked.
DEVICE void stream_take_ahead_in_doubt(struct reading *reading, struct segment segment) {
    struct block block = reading->call.flow->block;
    u32 start = segment.seq;
    if (reading_run(reading, start).length)
        start = held_run_start(&reading->lessee, reading_held(reading), start);
    struct text run = reading_run(reading, start);
    if (start != segment.seq && message_likeness(run) == LIKE_SURELY)
        stream_glance(reading, run, true);
    if (message_likeness(segment.text) == LIKE_SURELY)
        stream_glance(reading, segment.text, true);
    reading->call.flow->block = block;
    reading->call.packet->resets = 0;
}

// For a segment that has been taken, and did not move the reading on.
DEVICE_CALL void stream_take_in_doubt(struct reading *reading, struct segment segment) {
    if (seq_before(segment.seq, reading->stream->next))
        stream_take_behind_in_doubt(reading, segment);
    else if (seq_before(stream_awaited(reading->stream), segment.seq))
        stream_take_ahead_in_doubt(reading, segment);
}

// Once the window is full of bytes beyond the gap, and those start a message, it goes on from them.
DEVICE_CALL bool stream_leap_gap(struct reading *reading) {
    struct stream *stream = reading->stream;
    struct held *held = reading_held(reading);
    if (stream->mode != STREAM_MESSAGES || !held_reaches(held, stream_awaited(stream)))
        return false;
    u32 start = held_run_start(&reading->lessee, held, held_end(held) - 1);
    if (!seq_before(stream_awaited(stream), start) ||
        message_likeness(reading_run(reading, start)) != LIKE_SURELY)
        return false;
    stream_abandon_place(reading);
    stream_follow_from(stream, start);
    return true;
}
