// Puts a followed stream's segments in order for reading. No packet waits: bytes that cannot be
// read yet are copied, and the segment that later completes them is the one that is judged. Until
// that arrives, the server's own TCP holds back what lies beyond the gap.
#pragma once

#include "kernels/stages/stream/repeats.h"
#include "kernels/stages/stream/unsure.h"

// A rule that blocks the bytes at hand comes first. If the filters then let the packet through
// unread, the place in the stream is lost.
DEVICE_CALL void stream_give_up(struct reading *reading, struct text at_hand,
                                enum undecided_cause cause, bool lasting) {
    reading_judge_part(reading, at_hand, SEEN_EARLY);
    reading_undecided(reading, reading->stream->kind, cause, lasting);
    if (lasting || !reading_dropped(reading))
        stream_lose_place(reading->stream, true);
}

// The start of the message that is being read, as far as it is held or in the segment.
DEVICE struct text stream_at_hand(const struct reading *reading, struct segment segment) {
    const struct stream *stream = reading->stream;
    struct text run = reading_run(reading, stream->next);
    if (stream->mode != STREAM_MESSAGES)
        return TEXT("");
    return segment.seq == stream->next && segment.text.length > run.length ? segment.text : run;
}

// Returns whether reading may go on.
DEVICE_CALL bool stream_note_hold(struct reading *reading, struct segment segment, u32 result) {
    struct stream *stream = reading->stream;
    if (result == HOLD_NO_BUFFER) {
        stream->pending = min_u32(stream->pending, reading_run(reading, stream->next).length);
        stream_give_up(reading, stream_at_hand(reading, segment), CAUSE_NO_BUFFER, false);
    } else if (result == HOLD_LOST) {
        stream_give_up(reading, stream_at_hand(reading, segment),
                       cause_of_lost_buffer(&reading->call), true);
    } else if (result == HOLD_CONFLICT) {
        stream_meet_other_bytes(reading);
    }
    return stream_is_followed(stream) && !reading_dropped(reading);
}

DEVICE_CALL bool stream_hold(struct reading *reading, struct segment segment) {
    u32 result =
        held_add(&reading->lessee, reading_held(reading), reading->stream->next, segment, true);
    reading->kept = true;
    return (result <= HOLD_ADDED && !reading_dropped(reading)) ||
           stream_note_hold(reading, segment, result);
}

// Reads and holds what lies within the window, and returns the rest.
DEVICE struct segment stream_take_near(struct reading *reading, struct segment segment) {
    struct stream *stream = reading->stream;
    struct segment none = {TEXT(""), 0};
    for (bool moved = true; moved && stream_is_followed(stream);) {
        u32 before = stream->next;
        segment = segment_from(segment, before);
        if (segment.seq == before && !held_reaches(reading_held(reading), before)) {
            stream_read(reading, segment.text); // the usual case: read in place
            segment = segment_from(segment, stream->next);
            if (segment.text.length && stream_is_followed(stream) && !reading_dropped(reading))
                stream_hold(reading, segment);
            return none;
        }
        struct segment near = segment_before(segment, before + STREAM_WINDOW_BYTES);
        if (near.text.length && !stream_hold(reading, near))
            return none;
        segment = segment_from(segment, segment_end(near));
        stream_read(reading, reading_run(reading, before));
        moved = stream->next != before;
    }
    return stream_is_followed(stream) ? segment : none;
}

DEVICE_CALL struct segment stream_take_near_again(struct reading *reading, struct segment segment) {
    return stream_take_near(reading, segment);
}

// Adds a segment beyond the window to the backlog, which the flow may not have yet.
DEVICE u32 backlog_keep(const struct lessee *lessee, struct flow *flow, struct backlog *backlog,
                        struct segment segment) {
    flow->has_backlog = flow->has_backlog || backlog_start(lessee, backlog, flow->stream.next);
    return flow->has_backlog ? backlog_add(lessee, backlog, segment, true) : (u32)HOLD_NO_BUFFER;
}

DEVICE_CALL void stream_take_far(struct reading *reading, struct segment segment) {
    struct stream *stream = reading->stream;
    struct flow *flow = reading->call.flow;
    if (stream->unsure && !flow->has_backlog && stream_leap_gap(reading))
        segment = stream_take_near_again(reading, segment);
    if (!segment.text.length || reading_dropped(reading))
        return;
    // With nothing under way, no sender loses a whole window at once.
    bool under_way = flow_is_unsettled(flow);
    if (under_way && segment_end(segment) - stream->next <= BACKLOG_BYTES) {
        struct backlog *backlog = &stage_flow_extension(&reading->call)->backlog;
        reading->kept = true;
        stream_note_hold(reading, segment, backlog_keep(&reading->lessee, flow, backlog, segment));
    } else if (stream->unsure || !flow->opened) {
        stream_abandon_place(reading);
    } else {
        stream_give_up(reading, TEXT(""), CAUSE_GAP, false);
    }
}

// Reads on in the backlog, as far as it has no gap. One packet pays for only so much. If there is
// more, it is dropped, which keeps the server's gap open until a retransmission has paid the rest.
DEVICE_CALL void stream_read_backlog(struct reading *reading) {
    enum { CHUNK_LINE_BYTES = 32, HEAD_PART_BYTES = 2048, MOST_BYTES = 2 * STREAM_WINDOW_BYTES };
    struct stream *stream = reading->stream;
    const struct lessee *lessee = &reading->lessee;
    struct backlog *backlog = &stage_flow_extension(&reading->call)->backlog;
    for (u32 paid = 0; stream_is_followed(stream) && !reading_dropped(reading);) {
        u32 seq = stream_awaited(stream);
        if (!seq_before(seq, backlog->end)) {
            backlog_release(lessee, backlog);
            reading->call.flow->has_backlog = false;
            return;
        }
        backlog_trim(lessee, backlog, stream->next);
        struct held *page = backlog_page(lessee, backlog, seq);
        bool lost = page->extent && !lease_open(lessee, &page->lease);
        u32 most = stream->mode == STREAM_CHUNKS ? CHUNK_LINE_BYTES : HEAD_PART_BYTES;
        struct segment part = {held_run_within(lessee, page, seq, most), seq};
        if (lost)
            stream_note_hold(reading, part, HOLD_LOST);
        else if (part.text.length && paid >= MOST_BYTES)
            stream_give_up(reading, TEXT(""), CAUSE_GAP, false);
        else if (part.text.length)
            stream_take_near_again(reading, part);
        lease_close(lessee, &page->lease, LEASE_HELD);
        if (!part.text.length)
            return;
        paid += most;
    }
}

// Bytes that have come before may come again, and then must be the same.
DEVICE_CALL bool stream_agrees_with_backlog(struct reading *reading, struct segment segment) {
    struct backlog *backlog = &stage_flow_extension(&reading->call)->backlog;
    struct seq_range window = {reading->stream->next, backlog->end};
    segment = segment_within(segment, window);
    return stream_note_hold(reading, segment,
                            backlog_add(&reading->lessee, backlog, segment, false));
}

DEVICE void stream_take_new(struct reading *reading, struct segment segment) {
    const struct flow *flow = reading->call.flow;
    if (flow->has_backlog && !stream_agrees_with_backlog(reading, segment))
        return;
    segment = stream_take_near(reading, segment);
    if (segment.text.length)
        stream_take_far(reading, segment);
}
