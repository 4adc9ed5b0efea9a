// Puts a flow's segments in order for reading. No packet waits: bytes that cannot be read yet are
// copied, and the segment that later completes them is the one that is judged. Until that arrives,
// the server's own TCP holds back what lies beyond the gap.
#pragma once

#include "kernels/streams/repeats.h"
#include "kernels/streams/search.h"

// If the filters let the bytes through unread, the place in the stream is lost. In a connection
// that was picked up, a gap only means that.
DEVICE void stream_give_up(struct reading *reading, enum reason reason, bool lasting) {
    bool undecided = reading->call.flow->opened || reason != REASON_UNDECIDED_GAP || lasting;
    if (undecided)
        reading_undecided(reading, reading->stream->kind, reason, lasting);
    if (lasting || !reading_dropped(reading))
        stream_lose_place(reading->stream, undecided);
}

// Returns whether reading may go on.
DEVICE_CALL bool stream_hold(struct reading *reading, struct segment segment) {
    struct stream *stream = reading->stream;
    u32 result = holder_add(&reading->holder, stream->next, segment);
    if (result == HOLD_NO_BUFFER) {
        stream->pending =
            min_u32(stream->pending, holder_run(&reading->holder, stream->next).length);
        stream_give_up(reading, REASON_TABLE_FULL, false);
    } else if (result == HOLD_CONFLICT) {
        stream_meet_other_bytes(reading);
    }
    return stream_is_followed(stream) && !reading_dropped(reading);
}

DEVICE void stream_take_new(struct reading *reading, struct segment segment) {
    struct stream *stream = reading->stream;
    const struct flow *flow = reading->call.flow;
    for (bool moved = true; moved && stream_is_followed(stream);) {
        u32 before = stream->next;
        segment = segment_from(segment, before);
        if (segment.seq == before &&
            !flow_is_in_mid_message(flow)) { // the usual case: read in place
            stream_read(reading, segment.text);
            segment = segment_from(segment, stream->next);
            if (segment.text.length && stream_is_followed(stream) && !reading_dropped(reading))
                stream_hold(reading, segment);
            return;
        }
        struct segment near = segment_before(segment, before + STREAM_WINDOW_BYTES);
        if (near.text.length && !stream_hold(reading, near))
            return;
        segment = segment_from(segment, segment_end(near));
        stream_read(reading, holder_run(&reading->holder, before));
        moved = stream->next != before;
    }
    if (segment.text.length && stream_is_followed(stream))
        stream_give_up(reading, REASON_UNDECIDED_GAP, false);
}

// Judges a message that will never be whole.
DEVICE void stream_judge_rest(struct reading *reading, u32 sighting) {
    struct text rest = holder_run(&reading->holder, reading->stream->next);
    if (reading->stream->mode != STREAM_MESSAGES || !rest.length || reading_dropped(reading))
        return;
    message_read(rest, &reading->message);
    if (reading->message.likeness == LIKE_SURELY)
        reading_judge(reading, sighting, false);
}

// Receivers differ on whether an urgent byte is part of the stream.
DEVICE bool packet_is_urgent(const struct packet *packet) {
    return packet->headers.tcp_flags & TCP_URG && frame_u16(packet->data, packet->headers.l4 + 18);
}

DEVICE_CALL void stream_take_followed(struct reading *reading, struct segment segment) {
    struct stream *stream = reading->stream;
    const struct packet *packet = reading->call.packet;
    const struct flow *flow = reading->call.flow;
    if (packet_is_urgent(packet) && !stream->tunnel)
        reading_undecided(reading, stream->kind, REASON_UNDECIDED_AMBIGUOUS, true);
    if (stream->body_left && stream->next - segment_end(segment) < MOST_SKIP_BYTES / 2)
        stream_skip(stream, stream->body_left);
    if (segment.text.length && !segment_is_probe(stream, segment) && !reading_dropped(reading))
        stream_take_new(reading, segment);
    if (!stream_is_followed(stream))
        return;
    if (packet->headers.end > packet->length &&
        seq_before(stream->next, packet_data_end_seq(packet))) {
        stream_judge_rest(reading, SEEN_FIRST);
        stream_lose_place(stream, true);
    } else if (flow->has_fin && stream->pending && stream->next + stream->pending == flow->fin) {
        stream_judge_rest(reading, SEEN_UNFINISHED);
    }
}

// Whether the payload is of a kind that none of the pipeline's filters is for.
DEVICE bool stream_is_other(const struct pipeline *pipeline, const struct stream *stream) {
    if (stream->excused || !pipeline->drops_other)
        return false;
    return stream->kind ? filters_that_find_other(pipeline, stream->kind) != 0
                        : stream->mode == STREAM_OPAQUE;
}

DEVICE void stream_take(struct reading *reading, struct segment segment) {
    struct stream *stream = reading->stream;
    const struct flow *flow = reading->call.flow;
    if (flow_is_in_mid_message(flow) && !holder_open(&reading->holder))
        stream_give_up(reading, REASON_UNDECIDED_GAP, true);
    if (segment_repeats_message(stream, segment)) {
        stream_take_repeat(reading, segment);
    } else if (segment_precedes_origin(flow, segment)) {
        stream_glance(reading, segment_before(segment, stream->origin).text);
    } else if (segment_repeats_other(flow, segment) &&
               message_likeness(segment_from(segment, stream->last_start).text) == LIKE_SURELY) {
        holder_forget(&reading->holder);
        stream->mode = STREAM_MESSAGES;
        stream->next = stream->last_start;
    }
    u32 next = stream->next;
    if (stream_is_followed(stream) && !reading_dropped(reading))
        stream_take_followed(reading, segment);
    bool unread = stream->mode == STREAM_SEARCHING && stream->next == next && !reading->judged;
    if (unread && segment.text.length && !reading_dropped(reading) &&
        stream_search(reading, segment))
        stream_take_followed(reading, segment);
    if (segment.text.length && stream_is_other(reading->pipeline, stream))
        reading_other(reading, stream->kind);
}

// False for most packets: those without payload, of a body, or after a ClientHello. `flow` is NULL
// if there is none, or no room for one.
DEVICE bool stream_has_work(const struct pipeline *pipeline, const struct flow *flow,
                            const struct packet *packet) {
    struct segment segment = packet_segment(packet);
    if (!flow)
        return segment.text.length;
    const struct stream *stream = &flow->stream;
    if (!segment.text.length)
        return (flow->has_fin && stream->pending) || packet->headers.end > packet->length;
    if (stream->mode == STREAM_SEARCHING || stream_is_other(pipeline, stream) ||
        segment_repeats_message(stream, segment) || segment_precedes_origin(flow, segment))
        return true;
    if (stream->mode == STREAM_OPAQUE)
        return segment_repeats_other(flow, segment);
    return stream->body_left || packet->headers.tcp_flags & TCP_URG ||
           seq_before(stream->next, packet_data_end_seq(packet));
}

DEVICE u32 stream_effort(const struct flow *flow, struct segment segment) {
    const struct stream *stream = &flow->stream;
    if (!segment.text.length || flow->block.action || stream->mode == STREAM_OPAQUE ||
        (stream_is_followed(stream) && !seq_before(stream->next, segment_end(segment))))
        return EFFORT_LIGHT;
    if ((stream->pending ? stream->kind : message_kind_of(segment.text)) == MESSAGE_TLS)
        return EFFORT_HELLO;
    if (!stream->pending)
        return EFFORT_HEAD_STARTS;
    if (!stream->wanted)
        return EFFORT_FIRST_LINE;
    return http_head_may_end(segment.text, 0, true) ? EFFORT_HEAD_ENDS : EFFORT_HOLD;
}

DEVICE_CALL void stream_inspect(struct stage_call call) {
    struct packet *packet = call.packet;
    struct flow *flow = call.flow;
    struct reading reading;
    struct holder holder = {flow ? &flow->held : NULL, call.context->common->flows.pools,
                            (u32)(call.turn->key.id >> 8), call.turn->now_s, false};
    reading.call = call;
    reading.pipeline = &call.context->program->pipelines[packet->pipeline];
    reading.stream = call.stream;
    reading.holder = holder;
    reading.holds_start = reading.judged = false;
    if (packet_is_tcp_fragment(packet)) {
        reading_undecided(&reading, MESSAGE_UNKNOWN, REASON_UNDECIDED_FRAGMENT, false);
    } else if (!flow) {
        stream_glance(&reading, packet_payload(packet));
        reading_undecided(&reading, MESSAGE_UNKNOWN, REASON_TABLE_FULL, false);
    } else {
        stream_take(&reading, packet_segment(packet));
        holder_close(&reading.holder,
                     (flow_is_in_mid_message(flow) || reading.holds_start) && !flow->block.action);
    }
}
