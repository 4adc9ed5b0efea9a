// Puts a followed stream's segments in order for reading. No packet waits: bytes that cannot be
// read yet are copied, and the segment that later completes them is the one that is judged. Until
// that arrives, the server's own TCP holds back what lies beyond the gap.
#pragma once

#include "kernels/stages/stream/repeats.h"
#include "kernels/stages/stream/unsure.h"

// A rule that blocks the bytes at hand comes first. If the filters then let the packet through
// unread, the place in the stream is lost.
DEVICE_CALL void stream_give_up(struct stream_reader *reader, struct text at_hand,
                                enum undecided_cause cause, bool lasting) {
    reader_judge_part(reader, at_hand, SEEN_EARLY);
    reader_undecided(reader, reader->stream->kind, cause, lasting);
    if (lasting || !reader_dropped(reader))
        stream_lose_place(reader->stream, true);
}

// The start of the message that is being read, as far as it is held or in the segment.
DEVICE struct text stream_at_hand(const struct stream_reader *reader, struct segment segment) {
    const struct stream *stream = reader->stream;
    struct text run = reader_run(reader, stream->next);
    if (stream->mode != STREAM_MESSAGES)
        return TEXT("");
    return segment.seq == stream->next && segment.text.length > run.length ? segment.text : run;
}

// Returns whether reading may go on.
DEVICE_CALL bool stream_note_hold(struct stream_reader *reader, struct segment segment,
                                  u32 result) {
    struct stream *stream = reader->stream;
    if (result == REASM_NO_BUFFER) {
        stream->pending = min_u32(stream->pending, reader_run(reader, stream->next).length);
        stream_give_up(reader, stream_at_hand(reader, segment), CAUSE_NO_BUFFER, false);
    } else if (result == REASM_LOST) {
        stream_give_up(reader, stream_at_hand(reader, segment), cause_of_lost_buffer(&reader->call),
                       true);
    } else if (result == REASM_CONFLICT) {
        stream_meet_other_bytes(reader);
    }
    return stream_is_followed(stream) && !reader_dropped(reader);
}

DEVICE_CALL bool stream_hold(struct stream_reader *reader, struct segment segment) {
    u32 result =
        reasm_add(&reader->user, reader_reasm(reader), reader->stream->next, segment, true);
    reader->kept = true;
    return (result <= REASM_ADDED && !reader_dropped(reader)) ||
           stream_note_hold(reader, segment, result);
}

// Reads and holds what lies within the window, and returns the rest.
DEVICE struct segment stream_take_near(struct stream_reader *reader, struct segment segment) {
    struct stream *stream = reader->stream;
    struct segment none = {TEXT(""), 0};
    for (bool moved = true; moved && stream_is_followed(stream);) {
        u32 before = stream->next;
        segment = segment_from(segment, before);
        if (segment.seq == before && !reasm_reaches(reader_reasm(reader), before)) {
            stream_read(reader, segment.text); // the usual case: read in place
            segment = segment_from(segment, stream->next);
            if (segment.text.length && stream_is_followed(stream) && !reader_dropped(reader))
                stream_hold(reader, segment);
            return none;
        }
        struct segment near = segment_before(segment, before + STREAM_WINDOW_BYTES);
        if (near.text.length && !stream_hold(reader, near))
            return none;
        segment = segment_from(segment, segment_end(near));
        stream_read(reader, reader_run(reader, before));
        moved = stream->next != before;
    }
    return stream_is_followed(stream) ? segment : none;
}

DEVICE_CALL struct segment stream_take_near_again(struct stream_reader *reader,
                                                  struct segment segment) {
    return stream_take_near(reader, segment);
}

DEVICE_CALL void stream_take_far(struct stream_reader *reader, struct segment segment) {
    struct stream *stream = reader->stream;
    struct flow *flow = reader->call.flow;
    if (stream->unsure && !flow->has_backlog && stream_leap_gap(reader))
        segment = stream_take_near_again(reader, segment);
    if (!segment.text.length || reader_dropped(reader))
        return;
    // With nothing under way, no sender loses a whole window at once.
    bool under_way = flow_is_unsettled(flow);
    if (under_way && segment_end(segment) - stream->next <= BACKLOG_BYTES) {
        struct backlog *backlog = &stage_flow_extension(&reader->call)->backlog;
        reader->kept = true;
        stream_note_hold(reader, segment, backlog_keep(&reader->user, flow, backlog, segment));
    } else if (stream->unsure || !flow->opened) {
        stream_abandon_place(reader);
    } else {
        stream_give_up(reader, TEXT(""), CAUSE_GAP, false);
    }
}

// Reads on in the backlog, as far as it has no gap. One packet pays for only so much. If there is
// more, it is dropped, which keeps the server's gap open until a retransmission has paid the rest.
DEVICE_CALL void stream_read_backlog(struct stream_reader *reader) {
    enum { CHUNK_LINE_BYTES = 32, HEAD_PART_BYTES = 2048, MOST_BYTES = 2 * STREAM_WINDOW_BYTES };
    struct stream *stream = reader->stream;
    const struct pool_user *user = &reader->user;
    struct backlog *backlog = &stage_flow_extension(&reader->call)->backlog;
    for (u32 paid = 0; stream_is_followed(stream) && !reader_dropped(reader);) {
        u32 seq = stream_awaited(stream);
        if (!seq_before(seq, backlog->end)) {
            backlog_release(user, backlog);
            reader->call.flow->has_backlog = false;
            return;
        }
        backlog_trim(user, backlog, stream->next);
        struct reasm_buffer *page = backlog_page(user, backlog, seq);
        bool lost = page->extent && !buffer_lock(user, &page->ref);
        u32 most = stream->mode == STREAM_BODY ? CHUNK_LINE_BYTES : HEAD_PART_BYTES;
        struct segment part = {reasm_run_within(user, page, seq, most), seq};
        if (lost)
            stream_note_hold(reader, part, REASM_LOST);
        else if (part.text.length && paid >= MOST_BYTES)
            stream_give_up(reader, TEXT(""), CAUSE_GAP, false);
        else if (part.text.length)
            stream_take_near_again(reader, part);
        buffer_unlock(user, &page->ref, BUFFER_NEEDED);
        if (!part.text.length)
            return;
        paid += most;
    }
}

// Bytes that have come before may come again, and then must be the same.
DEVICE_CALL bool stream_agrees_with_backlog(struct stream_reader *reader, struct segment segment) {
    struct backlog *backlog = &stage_flow_extension(&reader->call)->backlog;
    struct seq_range window = {reader->stream->next, backlog->end};
    segment = segment_within(segment, window);
    return stream_note_hold(reader, segment, backlog_add(&reader->user, backlog, segment, false));
}

DEVICE void stream_take_new(struct stream_reader *reader, struct segment segment) {
    const struct flow *flow = reader->call.flow;
    if (flow->has_backlog && !stream_agrees_with_backlog(reader, segment))
        return;
    segment = stream_take_near(reader, segment);
    if (segment.text.length)
        stream_take_far(reader, segment);
}
