// A stream is unsure from the time that it is picked up, restored or timed out until its reading
// next moves on. Meanwhile bytes may have reached the server on another path, or the ports may have
// gone to another connection. Then the gap before a segment never closes, and waiting for that would
// leave the connection unfiltered.
#pragma once

#include "kernels/streams/read.h"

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

// For a segment that has been taken, and did not move the reading on.
DEVICE_CALL void stream_take_in_doubt(struct reading *reading, struct segment segment) {
    struct stream *stream = reading->stream;
    if (segment.seq - stream->next <= stream->pending)
        return;
    bool starts = message_likeness(segment.text) == LIKE_SURELY;
    if (starts && seq_before(segment.seq + BACKLOG_BYTES, stream->next) && !stream->in_body) {
        stream_abandon_place(reading);
        return;
    }
    u32 start = segment.seq;
    if (seq_before(stream->next, start) && reading_run(reading, start).length)
        start = held_run_start(&reading->lessee, reading_held(reading), start);
    struct text run = reading_run(reading, start);
    if (start != segment.seq && message_likeness(run) == LIKE_SURELY)
        stream_glance(reading, run, true);
    if (starts)
        stream_glance(reading, segment.text, true);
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
