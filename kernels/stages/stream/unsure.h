// A stream is unsure from when it is picked up, restored or timed out until parsing next advances.
// Meanwhile bytes may have reached the server on another path, or the ports may belong to another
// connection. Then the gap before a segment never closes, and waiting for it to close would leave
// the connection unfiltered.
#pragma once

#include "kernels/stages/stream/read.h"

// Goes back to searching for a message. In case the gap is real after all, its first byte is
// guarded, so that it cannot complete the bytes that have passed.
DEVICE void stream_abandon_position(struct stream_reader *reader) {
    enum { GAP_GUARD_SECONDS = 600 };
    struct flow *flow = reader->call.flow;
    if (reader->stream->http2) // a search would never find its place again
        reader_undecided(reader, MESSAGE_HTTP, CAUSE_GAP, true);
    if (flow_has_unread(flow))
        flow_set_guard(flow, GUARD_GAP, stream_awaited(reader->stream),
                       reader->user.now_s + GAP_GUARD_SECONDS);
    reader_lose_position(reader, false, 0);
}

// A segment behind the position is a retransmission or part of a body, unless it is too far back.
DEVICE void stream_take_unsure_behind(struct stream_reader *reader, struct segment segment) {
    const struct stream *stream = reader->stream;
    u32 behind = stream->next - segment.seq;
    bool own = behind <= stream->next - stream->origin && behind <= BACKLOG_BYTES;
    if (own || stream->in_body || message_likeness(segment.text) != LIKE_SURELY)
        return;
    if (behind > BACKLOG_BYTES)
        stream_abandon_position(reader);
    else
        stream_peek(reader, segment.text, true);
}

// If the gap closes, what looks like a blocked message beyond it may turn out to be part of a body.
// So only the packet is dropped, each time that it arrives, and the connection is not blocked.
DEVICE_CALL void stream_peek_beyond_gap(struct stream_reader *reader, struct text text) {
    struct block block = reader->call.flow->block;
    if (message_likeness(text) == LIKE_SURELY)
        stream_peek(reader, text, true);
    reader->call.flow->block = block;
    reader->call.packet->resets = 0;
}

DEVICE void stream_take_unsure_ahead(struct stream_reader *reader, struct segment segment) {
    u32 start = segment.seq;
    if (reader_run(reader, start).length)
        start = reasm_run_start(&reader->user, reader_reasm(reader), start);
    if (start != segment.seq)
        stream_peek_beyond_gap(reader, reader_run(reader, start));
    stream_peek_beyond_gap(reader, segment.text);
}

// For a segment that has been processed, and did not advance the stream.
DEVICE_CALL void stream_take_unsure(struct stream_reader *reader, struct segment segment) {
    if (seq_before(segment.seq, reader->stream->next))
        stream_take_unsure_behind(reader, segment);
    else if (seq_before(stream_awaited(reader->stream), segment.seq))
        stream_take_unsure_ahead(reader, segment);
}

// Skips the gap once the window is full of bytes beyond it, if those bytes start a message. A
// wrong guess ends the connection, so text that merely parses as one with a strange method is not
// enough, and neither is a message that the filters would block.
DEVICE_CALL bool stream_skip_gap(struct stream_reader *reader) {
    enum { USUAL_START_BYTES = 4 };
    struct stream *stream = reader->stream;
    struct reasm_buffer *reasm = reader_reasm(reader);
    if (stream->mode != STREAM_MESSAGES || !reasm_reaches(reasm, stream_awaited(stream)))
        return false;
    u32 start = reasm_run_start(&reader->user, reasm, reasm_end(reasm) - 1);
    struct text run = reader_run(reader, start);
    if (!seq_before(stream_awaited(stream), start) || message_likeness(run) != LIKE_SURELY ||
        message_likeness(text_before(run, min_u32(run.length, USUAL_START_BYTES))) < LIKE_START)
        return false;
    stream_peek_beyond_gap(reader, run);
    if (reader_dropped(reader))
        return false;
    stream_abandon_position(reader);
    stream_follow_from(stream, start);
    return true;
}
