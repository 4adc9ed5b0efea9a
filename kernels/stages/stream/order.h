// Puts a stream's segments in order for parsing. No packet waits: bytes that cannot be parsed yet
// are copied, and the verdict falls on the segment that later completes them. Until that segment
// arrives, the server's own TCP holds back the bytes beyond the gap.
#pragma once

#include "kernels/stages/stream/repeats.h"
#include "kernels/stages/stream/unsure.h"

// Declares the stream undecided, unless a rule already blocks the bytes that are available. If the
// filters then pass the packet uninspected, the position in the stream is lost.
DEVICE_CALL void stream_give_up(struct stream_reader *reader, struct text available,
                                enum undecided_cause cause, bool permanent) {
    reader_match_part(reader, available, SEEN_EARLY);
    reader_undecided(reader, reader->stream->kind, cause, permanent);
    if (permanent || !reader_dropped(reader))
        reader_lose_position(reader, true, 0);
}

// The start of the current message, from the reassembly buffer or from the segment.
DEVICE struct text stream_available(const struct stream_reader *reader, struct segment segment) {
    const struct stream *stream = reader->stream;
    struct text run = reader_run(reader, stream->next);
    if (stream->mode != STREAM_MESSAGES)
        return TEXT("");
    return segment.seq == stream->next && segment.text.length > run.length ? segment.text : run;
}

// Acts on an enum reasm_result, and returns whether parsing may continue.
DEVICE_CALL bool stream_check_reasm(struct stream_reader *reader, struct segment segment,
                                    u32 result) {
    struct stream *stream = reader->stream;
    if (result == REASM_NO_BUFFER) {
        stream->pending = min_u32(stream->pending, reader_run(reader, stream->next).length);
        stream_give_up(reader, stream_available(reader, segment), CAUSE_NO_BUFFER, false);
    } else if (result == REASM_LOST) {
        stream_give_up(reader, stream_available(reader, segment),
                       cause_of_lost_buffer(&reader->call), true);
    } else if (result == REASM_CONFLICT) {
        stream_handle_conflict(reader);
    }
    return stream_is_followed(stream) && !reader_dropped(reader);
}

DEVICE_CALL bool stream_buffer(struct stream_reader *reader, struct segment segment) {
    u32 result =
        reasm_add(&reader->user, reader_reasm(reader), reader->stream->next, segment, true);
    reader->kept = true;
    return (result <= REASM_ADDED && !reader_dropped(reader)) ||
           stream_check_reasm(reader, segment, result);
}

// For a segment that starts at `next`, where nothing is buffered. Only its unparsed end is copied.
DEVICE void stream_read_in_place(struct stream_reader *reader, struct segment segment) {
    stream_read(reader, segment.text);
    segment = segment_from(segment, reader->stream->next);
    if (segment.text.length && stream_is_followed(reader->stream) && !reader_dropped(reader))
        stream_buffer(reader, segment);
}

// Parses or buffers the part of the segment within the window, and returns the rest.
DEVICE_CALL struct segment stream_take_near(struct stream_reader *reader, struct segment segment) {
    struct stream *stream = reader->stream;
    struct segment none = {.text = TEXT("")};
    for (bool moved = true; moved && stream_is_followed(stream);) {
        u32 before = stream->next;
        segment = segment_from(segment, before);
        if (segment.seq == before && !reasm_reaches(reader_reasm(reader), before)) {
            stream_read_in_place(reader, segment);
            return none;
        }
        struct segment near = segment_before(segment, before + STREAM_WINDOW_BYTES);
        if (near.text.length && !stream_buffer(reader, near))
            return none;
        segment = segment_from(segment, segment_end(near));
        stream_read(reader, reader_run(reader, before));
        moved = stream->next != before;
    }
    return stream_is_followed(stream) ? segment : none;
}

DEVICE_CALL void stream_take_far(struct stream_reader *reader, struct segment segment) {
    struct stream *stream = reader->stream;
    struct flow *flow = reader->call.flow;
    if (stream->unsure && !flow->has_backlog && stream_skip_gap(reader))
        segment = stream_take_near(reader, segment);
    if (!segment.text.length || reader_dropped(reader))
        return;
    // A flow with nothing unfinished gets no backlog: no sender loses a whole window at once.
    if (flow_is_unsettled(flow) && segment_end(segment) - stream->next <= BACKLOG_BYTES) {
        struct backlog *backlog = &stage_flow_extension(&reader->call)->backlog;
        reader->kept = true;
        stream_check_reasm(reader, segment, backlog_keep(&reader->user, flow, backlog, segment));
    } else if (stream->unsure || !flow->opened) {
        stream_abandon_position(reader);
    } else {
        stream_give_up(reader, TEXT(""), CAUSE_GAP, false);
    }
}

// Parses the backlog up to its first gap, but only MOST_BYTES for one packet. If there is more, the
// packet is dropped, which keeps the server's gap open until a retransmission has parsed the rest.
DEVICE_CALL void stream_read_backlog(struct stream_reader *reader) {
    enum { CHUNK_LINE_BYTES = 32, HEAD_PART_BYTES = 2048, MOST_BYTES = 2 * STREAM_WINDOW_BYTES };
    struct stream *stream = reader->stream;
    const struct pool_user *user = &reader->user;
    struct backlog *backlog = &stage_flow_extension(&reader->call)->backlog;
    for (u32 parsed_bytes = 0; stream_is_followed(stream) && !reader_dropped(reader);) {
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
        struct segment part = {.text = reasm_run_within(user, page, seq, most), .seq = seq};
        if (lost)
            stream_check_reasm(reader, part, REASM_LOST);
        else if (part.text.length && parsed_bytes >= MOST_BYTES)
            stream_give_up(reader, TEXT(""), CAUSE_GAP, false);
        else if (part.text.length)
            stream_take_near(reader, part);
        buffer_unlock(user, &page->ref, BUFFER_NEEDED);
        if (!part.text.length)
            return;
        parsed_bytes += most;
    }
}

// Retransmitted bytes must equal the copy in the backlog.
DEVICE_CALL bool stream_agrees_with_backlog(struct stream_reader *reader, struct segment segment) {
    struct backlog *backlog = &stage_flow_extension(&reader->call)->backlog;
    segment = segment_within(
        segment, (struct seq_range){.begin = reader->stream->next, .end = backlog->end});
    return stream_check_reasm(reader, segment, backlog_add(&reader->user, backlog, segment, false));
}

DEVICE void stream_take_new(struct stream_reader *reader, struct segment segment) {
    if (reader->call.flow->has_backlog && !stream_agrees_with_backlog(reader, segment))
        return;
    segment = stream_take_near(reader, segment);
    if (segment.text.length)
        stream_take_far(reader, segment);
}
