// Bytes that come again need not be the same, and the server may have missed the first ones. So a
// retransmission of the latest message is compared with the held copy, or else judged again.
#pragma once

#include "kernels/stages/stream/read.h"

// In a connection that was picked up, it is the place in the stream that is in doubt.
DEVICE void stream_meet_other_bytes(struct reading *reading) {
    if (reading->call.flow->opened) {
        reading_undecided(reading, reading->stream->kind, CAUSE_AMBIGUOUS, true);
        return;
    }
    held_forget(&reading->lessee, reading_held(reading));
    stream_lose_place(reading->stream, false);
}

DEVICE_CALL void repeat_judge(struct reading *reading, struct text text) {
    const struct stream *stream = reading->stream;
    const struct message *message = &reading->message;
    message_read(text, &reading->message);
    if (!message->length && text.length < stream->last_length)
        return;
    bool same =
        message->length == stream->last_length && message_framing(message) == stream->last_framing;
    if (same || (message->length && reading->call.flow->opened))
        reading_judge(reading, same ? SEEN_AGAIN : SEEN_FIRST, false);
    if (!same)
        stream_meet_other_bytes(reading);
}

// Later bytes take the same sequence numbers again.
DEVICE bool stream_may_have_wrapped(const struct stream *stream) {
    return stream->carried == MOST_SKIP_BYTES;
}

// A keep-alive probe repeats the last byte's number, with any byte (RFC 9293 section 3.8.4).
DEVICE bool segment_is_probe(const struct stream *stream, struct segment segment) {
    return segment.text.length == 1 && segment_end(segment) == stream_awaited(stream);
}

DEVICE bool segment_repeats_message(const struct stream *stream, struct segment segment) {
    return stream->last_length && segment.text.length && !segment_is_probe(stream, segment) &&
           !stream_may_have_wrapped(stream) &&
           (segment_covers(segment, stream->last_start) ||
            segment.seq - stream->last_start < stream->last_length);
}

DEVICE_CALL void stream_take_repeat(struct reading *reading, struct segment segment) {
    u32 start = reading->stream->last_start;
    u32 length = reading->stream->last_length;
    segment = segment_from(segment, start);
    held_open(&reading->lessee, reading_held(reading));
    u32 known = min_u32(reading_run(reading, start).length, length);
    if (segment.seq == start && segment.text.length >= length && known < length) {
        repeat_judge(reading, segment.text);
        return;
    }
    u32 result = held_add(&reading->lessee, reading_held(reading), start,
                          segment_before(segment, start + length), false);
    struct text run = reading_run(reading, start);
    run.length = min_u32(run.length, length);
    if (result == HOLD_CONFLICT)
        stream_meet_other_bytes(reading);
    else if (run.length > known && (run.length == length || message_kind_of(run) == MESSAGE_TLS ||
                                    http_head_may_end(run, known, known > 64)))
        repeat_judge(reading, run);
}

// A stream that was found to be neither HTTP nor TLS may start again as one.
DEVICE bool segment_repeats_other(const struct flow *flow, struct segment segment) {
    const struct stream *stream = &flow->stream;
    return stream->mode == STREAM_OPAQUE && !stream->kind && flow->opened &&
           !stream_may_have_wrapped(stream) && segment_covers(segment, stream->last_start);
}

// A stream that was picked up may yet bring messages from just before that.
DEVICE bool segment_precedes_origin(const struct flow *flow, struct segment segment) {
    const struct stream *stream = &flow->stream;
    return !flow->opened && stream->kind && stream->mode != STREAM_SEARCHING &&
           segment.text.length && stream->origin - segment.seq - 1 < STREAM_WINDOW_BYTES &&
           stream->next - stream->origin < 2U * MOST_SKIP_BYTES && !stream_may_have_wrapped(stream);
}

// The bytes between such a message and the origin were never put in order, and cannot be now.
DEVICE void stream_take_earlier(struct reading *reading, struct segment segment) {
    struct text text = segment_before(segment, reading->stream->origin).text;
    if (!stream_glance(reading, text, false) && message_likeness(text) >= LIKE_START)
        reading_undecided(reading, reading->stream->kind, CAUSE_GAP, true);
}
