// Takes one packet of a flow through the stream filters.
#pragma once

#include "kernels/stages/stream/order.h"
#include "kernels/stages/stream/pick_up.h"

// Matches the rules against a message that will never be complete.
DEVICE void stream_match_rest(struct stream_reader *reader, u32 sighting) {
    if (reader->stream->mode == STREAM_MESSAGES)
        reader_match_part(reader, reader_run(reader, reader->stream->next), sighting);
}

// Receivers differ on whether an urgent byte is part of the stream.
DEVICE bool packet_is_urgent(const struct packet *packet) {
    return packet->headers.tcp_flags & TCP_URG && frame_u16(packet->data, packet->headers.l4 + 18);
}

DEVICE_CALL void stream_take_followed(struct stream_reader *reader, struct segment segment) {
    struct stream *stream = reader->stream;
    const struct packet *packet = reader->call.packet;
    const struct flow *flow = reader->call.flow;
    if (packet_is_urgent(packet) && !stream->tunnel)
        reader_undecided(reader, stream->kind, CAUSE_AMBIGUOUS, true);
    if (stream->steps_left && stream->next - segment_end(segment) < SKIP_STEP_BYTES) {
        stream_skip_step(stream);
        stream_sort_forks(reader);
    }
    u32 before = stream->next;
    if (segment.text.length && !segment_is_probe(stream, segment) && !reader_dropped(reader))
        stream_take_new(reader, segment);
    if (flow->has_backlog)
        stream_read_backlog(reader);
    stream->unsure &= stream->next == before;
    if (stream->has_unbuffered && stream_is_followed(stream) && stream_awaits_unbuffered(reader))
        stream_give_up(reader, stream_available(reader, segment), CAUSE_GAP, true);
    if (stream->unsure && stream_is_followed(stream) && segment.text.length &&
        !reader_dropped(reader))
        stream_take_unsure(reader, segment);
    if (!stream_is_followed(stream))
        return;
    if (packet->headers.end > packet->length &&
        seq_before(stream->next, packet_data_end_seq(packet))) {
        stream_match_rest(reader, SEEN_FIRST);
        reader_lose_position(reader, true, 0);
    } else if (flow->has_fin && stream->pending && stream_awaited(stream) == flow->fin) {
        stream_match_rest(reader, SEEN_UNFINISHED);
    }
}

// Whether the payload is of a protocol that none of the pipeline's filters inspects.
DEVICE bool stream_is_other(const struct pipeline *pipeline, const struct stream *stream) {
    if (stream->exempt || !pipeline->drops_other)
        return false;
    return stream->kind ? filters_that_find_other(pipeline, stream->kind) != 0
                        : stream->mode == STREAM_OPAQUE;
}

// Locks the buffers that the flow needs, and gives up on the stream if any has been evicted.
DEVICE void stream_lock_buffers(struct stream_reader *reader, struct segment segment) {
    struct flow *flow = reader->call.flow;
    bool never_had = flow->reasm.extent && !flow->reasm.ref.word;
    bool needed =
        reader->stream->start_buffered ||
        (stream_is_followed(reader->stream) && reasm_reaches(&flow->reasm, reader->stream->next));
    bool sound = !needed || reasm_lock(&reader->user, &flow->reasm);
    if (flow->has_backlog) {
        // This segment may pick the stream up again, and must not read an evicted directory then.
        flow->has_backlog =
            buffer_lock(&reader->user, &stage_flow_extension(&reader->call)->backlog.directory);
        sound &= flow->has_backlog;
    }
    if (sound && !flow->was_evicted)
        return;
    enum undecided_cause cause =
        never_had ? CAUSE_NOT_RESTORED : cause_of_lost_buffer(&reader->call);
    reader->stream->start_buffered = false;
    stream_give_up(reader, segment.text, flow->was_evicted ? CAUSE_FLOW_EVICTED : cause, true);
}

// For a segment that the stream may not have parsed. `next` is where the stream was before.
DEVICE_CALL void stream_take_unparsed(struct stream_reader *reader, struct segment segment,
                                      u32 next) {
    struct stream *stream = reader->stream;
    bool unread = stream->mode == STREAM_SEARCHING && stream->next == next && !reader->matched;
    if (unread && segment.text.length && !reader_dropped(reader) && stream_search(reader, segment))
        stream_take_followed(reader, segment);
    if (segment.text.length && stream_is_other(reader->pipeline, stream))
        reader_other(reader, stream->kind);
}

DEVICE_CALL void stream_take_any(struct stream_reader *reader, struct segment segment) {
    struct stream *stream = reader->stream;
    const struct flow *flow = reader->call.flow;
    if (flow_is_in_mid_message(flow) || flow->was_evicted)
        stream_lock_buffers(reader, segment);
    if (segment_repeats_message(stream, segment)) {
        stream_take_repeat(reader, segment);
    } else if (segment_precedes_origin(flow, segment)) {
        stream_take_earlier(reader, segment);
    } else if (segment_repeats_other(flow, segment) &&
               message_likeness(segment_from(segment, stream->last_start).text) == LIKE_SURELY) {
        reasm_forget(&reader->user, reader_reasm(reader));
        stream->mode = STREAM_MESSAGES;
        stream->next = stream->last_start;
    } else if (segment_may_resume_tls(reader->pipeline, flow, segment) &&
               text_find_hello(segment.text) < segment.text.length) {
        stream_resume_tls(reader, segment);
    }
    u32 next = stream->next;
    if (stream_is_followed(stream) && !reader_dropped(reader))
        stream_take_followed(reader, segment);
    stream_take_unparsed(reader, segment, next);
}

// Whether the segment is the very one that the stream awaits, and nothing else needs attention.
DEVICE bool segment_is_next(const struct flow *flow, const struct packet *packet,
                            struct segment segment) {
    const struct stream *stream = &flow->stream;
    bool is_unusual = stream->steps_left | stream->unsure | stream->has_unbuffered |
                      stream->start_buffered | flow->has_backlog | flow->has_fin |
                      flow->was_evicted | (packet->headers.tcp_flags & TCP_URG) |
                      (packet->headers.end > packet->length);
    u32 buffered =
        reasm_reaches(&flow->reasm, stream->next) ? reasm_end(&flow->reasm) - stream->next : 0;
    return !is_unusual && stream_is_followed(stream) && segment.seq == stream_awaited(stream) &&
           buffered == stream->pending && buffered + segment.text.length <= STREAM_WINDOW_BYTES &&
           segment.text.length && !segment_repeats_message(stream, segment) &&
           !segment_precedes_origin(flow, segment);
}

// The fast path: what stream_take_any does for such a segment. It returns false, with nothing done,
// if the flow's buffer has been evicted.
DEVICE bool stream_take_next(struct stream_reader *reader, struct segment segment) {
    struct stream *stream = reader->stream;
    u32 next = stream->next;
    if (stream->pending) {
        struct buffer_ref ref = reader_reasm(reader)->ref;
        if (!buffer_lock(&reader->user, &ref))
            return false;
        reader_reasm(reader)->ref = ref;
        if (stream_buffer(reader, segment))
            stream_read(reader, reader_run(reader, next));
    } else {
        stream_read_in_place(reader, segment);
    }
    if (stream->mode == STREAM_SEARCHING || reader->pipeline->drops_other)
        stream_take_unparsed(reader, segment, next);
    return true;
}

// False for most packets: those without payload, within a body, or after a ClientHello.
DEVICE bool stream_has_work(const struct pipeline *pipeline, const struct flow *flow,
                            const struct packet *packet) {
    struct segment segment = packet_segment(packet);
    const struct stream *stream = &flow->stream;
    if (!segment.text.length)
        return (flow->has_fin && stream->pending) || flow->was_evicted ||
               packet->headers.end > packet->length;
    if (stream->mode == STREAM_SEARCHING || stream_is_other(pipeline, stream) ||
        segment_repeats_message(stream, segment) || segment_precedes_origin(flow, segment))
        return true;
    if (stream->mode == STREAM_OPAQUE)
        return segment_repeats_other(flow, segment) ||
               segment_may_resume_tls(pipeline, flow, segment);
    return stream->steps_left || stream->unsure || flow->has_backlog ||
           packet->headers.tcp_flags & TCP_URG ||
           seq_before(stream->next, packet_data_end_seq(packet));
}

// For the first fragment of a segment: whether the filters would have nothing to parse in the
// segment, however long it turns out to be.
DEVICE bool stream_ignores_fragment(const struct pipeline *pipeline, const struct flow *flow,
                                    const struct packet *packet) {
    const struct stream *stream = &flow->stream;
    if (!(packet->headers.flags & HAS_L4_HEADER) ||
        packet->headers.tcp_flags & (TCP_SYN | TCP_URG) || flow->guard || flow->has_proposal ||
        stream_is_other(pipeline, stream))
        return false;
    u32 seq = packet_seq(packet);
    u32 read_end = stream->last_start + max_u32(stream->last_length, 1);
    bool repeats = (flow->opened || stream->kind) && read_end - seq - 1 < 2 * STREAM_WINDOW_BYTES;
    if (repeats && !stream_may_have_wrapped(stream))
        return false;
    return stream->mode == STREAM_OPAQUE || (stream_is_followed(stream) && !stream->unsure &&
                                             seq_before(seq + STREAM_WINDOW_BYTES, stream->next));
}

// A guess, for a later part of a message. Only a short part is scanned.
DEVICE bool part_may_end_message(u32 kind, struct text part) {
    enum { MOST_SCANNED_BYTES = 64 };
    return part.length > MOST_SCANNED_BYTES || message_may_be_whole(kind, part, 0, true);
}

DEVICE u32 stream_code_path(const struct flow *flow, struct segment segment) {
    const struct stream *stream = &flow->stream;
    if (!segment.text.length || flow->block.action || stream->mode == STREAM_OPAQUE ||
        (stream_is_followed(stream) && !seq_before(stream->next, segment_end(segment))))
        return CODE_PATH_LIGHT;
    u32 kind = stream->pending ? stream->kind : message_kind_of(segment.text);
    if (message_is_last(kind))
        return CODE_PATH_HELLO;
    if (!stream->pending)
        return CODE_PATH_HEAD_STARTS;
    if (!stream->wanted)
        return CODE_PATH_FIRST_LINE;
    return part_may_end_message(kind, segment.text) ? CODE_PATH_HEAD_ENDS : CODE_PATH_BUFFER;
}

// Logs the part of the segment that was buffered, if the flow still has buffered bytes.
DEVICE void stream_log(const struct mirror *mirror, struct flow *flow, struct segment segment,
                       bool kept) {
    const struct reasm_buffer *reasm = &flow->reasm;
    bool followed = stream_is_followed(&flow->stream);
    if (followed ? !flow_has_unread(flow) : flow->stream.mode == STREAM_OPAQUE || !reasm->extent) {
        flow->logs = false;
    } else if (kept) {
        u32 first = followed ? flow->stream.next : reasm->base;
        bool all = !flow->has_backlog && segment_covers(segment, first) &&
                   !seq_before(segment_end(segment), reasm_end(reasm));
        mirror_log(mirror, flow, segment_from(segment, first), all);
    }
}

DEVICE_CALL void stream_unlock_backlog(struct stream_reader *reader) {
    struct backlog *backlog = &stage_flow_extension(&reader->call)->backlog;
    reader->call.flow->has_backlog = stream_is_followed(reader->stream);
    if (reader->call.flow->has_backlog)
        buffer_unlock(&reader->user, &backlog->directory, BUFFER_NEEDED);
    else
        backlog_release(&reader->user, backlog);
}

DEVICE_CALL void stream_inspect(struct stage_call call) {
    const struct flow_table *table = &call.context->engine_state->flows;
    struct segment segment = packet_segment(call.packet);
    struct flow *flow = call.flow;
    struct stream *stream = &flow->stream;
    struct stream_reader reader;
    reader_begin(&reader, &call);
    u32 next = stream->next;
    if (!segment_is_next(flow, call.packet, segment) || !stream_take_next(&reader, segment))
        stream_take_any(&reader, segment);
    stream->in_body |= stream->next != next && seq_before(segment_end(segment), stream->next);

    flow_unlock_buffer(&reader.user, flow);
    if (flow->has_backlog)
        stream_unlock_backlog(&reader);
    if (table->mirror.entries && !flow->block.action)
        stream_log(&table->mirror, flow, segment, reader.kept);
}
