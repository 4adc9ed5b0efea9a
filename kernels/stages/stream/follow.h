// Takes one packet of a flow through the stream filters.
#pragma once

#include "kernels/flow/mirror.h"
#include "kernels/stages/stream/order.h"
#include "kernels/stages/stream/pick_up.h"

// Judges a message that will never be whole.
DEVICE void stream_judge_rest(struct reading *reading, u32 sighting) {
    if (reading->stream->mode == STREAM_MESSAGES)
        reading_judge_part(reading, reading_run(reading, reading->stream->next), sighting);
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
        reading_undecided(reading, stream->kind, CAUSE_AMBIGUOUS, true);
    if (stream->steps_left && stream->next - segment_end(segment) < SKIP_STEP_BYTES) {
        stream_skip_step(stream);
        stream_sort_forks(reading);
    }
    u32 before = stream->next;
    if (segment.text.length && !segment_is_probe(stream, segment) && !reading_dropped(reading))
        stream_take_new(reading, segment);
    if (flow->has_backlog)
        stream_read_backlog(reading);
    stream->unsure &= stream->next == before;
    if (stream->has_unheld && stream_is_followed(stream) && stream_awaits_unheld(reading))
        stream_give_up(reading, stream_at_hand(reading, segment), CAUSE_GAP, true);
    if (stream->unsure && stream_is_followed(stream) && segment.text.length &&
        !reading_dropped(reading))
        stream_take_in_doubt(reading, segment);
    if (!stream_is_followed(stream))
        return;
    if (packet->headers.end > packet->length &&
        seq_before(stream->next, packet_data_end_seq(packet))) {
        stream_judge_rest(reading, SEEN_FIRST);
        stream_lose_place(stream, true);
    } else if (flow->has_fin && stream->pending && stream_awaited(stream) == flow->fin) {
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

// Opens the leases that the flow cannot do without, and gives up if any has been taken.
DEVICE void stream_open_buffers(struct reading *reading, struct segment segment) {
    struct flow *flow = reading->call.flow;
    bool never_had = flow->held.extent && !flow->held.lease.word;
    bool needed =
        reading->stream->holds_start ||
        (stream_is_followed(reading->stream) && held_reaches(&flow->held, reading->stream->next));
    bool sound = !needed || held_open(&reading->lessee, &flow->held);
    if (flow->has_backlog)
        sound &=
            lease_open(&reading->lessee, &stage_flow_extension(&reading->call)->backlog.directory);
    if (sound && !flow->was_evicted)
        return;
    enum undecided_cause cause =
        never_had ? CAUSE_NOT_RESTORED : cause_of_lost_buffer(&reading->call);
    reading->stream->holds_start = false;
    stream_give_up(reading, segment.text, flow->was_evicted ? CAUSE_FLOW_EVICTED : cause, true);
}

DEVICE void stream_take(struct reading *reading, struct segment segment) {
    struct stream *stream = reading->stream;
    const struct flow *flow = reading->call.flow;
    if (flow_is_in_mid_message(flow) || flow->was_evicted)
        stream_open_buffers(reading, segment);
    if (segment_repeats_message(stream, segment)) {
        stream_take_repeat(reading, segment);
    } else if (segment_precedes_origin(flow, segment)) {
        stream_take_earlier(reading, segment);
    } else if (segment_repeats_other(flow, segment) &&
               message_likeness(segment_from(segment, stream->last_start).text) == LIKE_SURELY) {
        held_forget(&reading->lessee, reading_held(reading));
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

// False for most packets: those without payload, of a body, or after a ClientHello.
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
        return segment_repeats_other(flow, segment);
    return stream->steps_left || stream->unsure || flow->has_backlog ||
           packet->headers.tcp_flags & TCP_URG ||
           seq_before(stream->next, packet_data_end_seq(packet));
}

// For the first fragment of a segment: whether no length of that would give the filters anything to
// read.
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

// Logs what the flow has kept of the segment, if it still holds bytes.
DEVICE void stream_log(const struct mirror *mirror, struct flow *flow, struct segment segment,
                       bool kept) {
    const struct held *held = &flow->held;
    bool followed = stream_is_followed(&flow->stream);
    if (followed ? !flow_has_unread(flow) : flow->stream.mode == STREAM_OPAQUE || !held->extent) {
        flow->logs = false;
    } else if (kept) {
        u32 first = followed ? flow->stream.next : held->base;
        bool all = !flow->has_backlog && segment_covers(segment, first) &&
                   !seq_before(segment_end(segment), held_end(held));
        mirror_log(mirror, flow, segment_from(segment, first), all);
    }
}

DEVICE_CALL void stream_inspect(struct stage_call call) {
    const struct flow_table *table = &call.context->engine_state->flows;
    struct segment segment = packet_segment(call.packet);
    struct flow *flow = call.flow;
    struct stream *stream = &flow->stream;
    struct reading reading;
    reading.call = call;
    reading.pipeline = pipeline_of(&call);
    reading.stream = stream;
    reading.lessee = lessee_of(table, call.turn);
    reading.judged = reading.kept = reading.glancing = reading.early = false;
    u32 next = stream->next;
    stream_take(&reading, segment);
    stream->in_body |= stream->next != next && seq_before(segment_end(segment), stream->next);

    lease_close(&reading.lessee, &flow->held.lease,
                flow_is_in_mid_message(flow) ? LEASE_HELD : LEASE_SPARE);
    if (flow->has_backlog && !stream_is_followed(stream)) {
        backlog_release(&reading.lessee, &flow_extension(table, flow)->backlog);
        flow->has_backlog = false;
    } else if (flow->has_backlog) {
        lease_close(&reading.lessee, &flow_extension(table, flow)->backlog.directory, LEASE_HELD);
    }
    if (table->mirror.marks && !flow->block.action)
        stream_log(&table->mirror, flow, segment, reading.kept);
}
