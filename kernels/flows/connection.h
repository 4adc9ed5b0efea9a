// A flow's life: opened, blocked, closed, opened again, and how long it keeps its place.
#pragma once

#include "kernels/flows/mirror.h"
#include "kernels/stages/filter.h"
#include "kernels/streams/read.h"

// A sender may wait two minutes before it retransmits.
enum {
    HALF_OPEN_TIMEOUT_S = 30,
    CLOSED_TIMEOUT_S = 150,
    LEAST_BLOCKED_TIMEOUT_S = 600,
    GUARD_SECONDS = 120
};

DEVICE bool flow_is_guarded(const struct flow *flow, u32 now_s) {
    return flow->guard_until_s && flow->guard_until_s - now_s - 1 < GUARD_SECONDS;
}

// The server may ignore a SYN and carry on with the old connection. So for a while, the byte that
// it would need next for that is guarded.
DEVICE_CALL void connection_reopen(const struct flow_table *table, struct flow *flow, u32 origin,
                                   u32 now_s) {
    struct block block = flow->block;
    u32 until_s = flow->guard_until_s;
    bool blocks = flow->guard_blocks;
    bool unfinished = flow_is_in_mid_message(flow) ||
                      (!flow->closed && flow->opened && stream_is_followed(&flow->stream));
    bool guarded = flow_is_guarded(flow, now_s);
    if (block.action ? block.partly_sent || origin != flow->stream.origin
                     : unfinished && !guarded) {
        blocks = block.action;
        block.lacking = blocks ? block.lacking : flow->stream.next + flow->stream.pending;
        until_s = now_s + GUARD_SECONDS;
    }
    struct holder holder = {&flow->held, table->pools, 0, now_s, false};
    holder_forget(&holder);
    flow_clear(flow);
    block.action = 0;
    flow->block = block;
    flow->guard_until_s = until_s;
    flow->guard_blocks = blocks;
}

DEVICE void connection_open(struct flow *flow, u32 origin, u32 generation) {
    flow->opened = true;
    flow->stream.generation = generation;
    stream_follow_from(&flow->stream, origin);
}

// It has four bits, so it goes round in about four minutes.
DEVICE u32 proposal_clock(const struct packet *packet) {
    return packet_seconds(packet) / 16 % 16;
}

// A SYN with an ACK is a server's, whose side is not followed, and never restarts a client's. One
// within a live connection may be a stray, and counts only once its sender goes on from it.
DEVICE void connection_take_syn(const struct stage_context *context, struct flow *flow,
                                const struct packet *packet) {
    u32 first = packet_first_data_seq(packet);
    bool client = !(packet->headers.tcp_flags & TCP_ACK);
    bool repeated = flow->opened && !flow->closed && flow->stream.origin == first;
    if (client ? repeated : flow->opened || flow->stream.kind || flow->block.action)
        return;
    if (client && flow->established && !flow->closed && !flow->block.action &&
        packet_data_end_seq(packet) == first) {
        flow->proposed_origin = first;
        flow->proposed_at = proposal_clock(packet);
        flow->has_proposal = true;
        return;
    }
    if (flow->opened || flow->established)
        connection_reopen(&context->common->flows, flow, first, packet_seconds(packet));
    if (client)
        connection_open(flow, first, context->program->generation);
}

// After two minutes no server awaits the rest of a handshake, and the old connection may come to
// the same numbers.
DEVICE void connection_take_other(const struct stage_context *context, struct flow *flow,
                                  const struct packet *packet) {
    u32 origin = flow->proposed_origin;
    if (flow->has_proposal && (proposal_clock(packet) - flow->proposed_at) % 16 > 8)
        flow->has_proposal = false;
    if (!flow->has_proposal || packet_seq(packet) - origin >= STREAM_WINDOW_BYTES)
        return;
    connection_reopen(&context->common->flows, flow, origin, packet_seconds(packet));
    connection_open(flow, origin, context->program->generation);
}

// Names the stage and the rule that blocked it, if the pipeline has them.
DEVICE_CALL void connection_drop(const struct program *program, struct packet *packet, u32 cause) {
    const struct pipeline *pipeline = &program->pipelines[packet->pipeline];
    const struct stage *stages = PROGRAM_AT(program, struct stage, pipeline->stages.offset);
    packet_drop(packet, REASON_CONNECTION_BLOCKED);
    for (u32 bits = pipeline->flow_stages; bits && !packet->outcome.stage; bits &= bits - 1) {
        const struct filter *filter =
            PROGRAM_AT(program, struct filter, stages[lowest_bit(bits)].options);
        const struct rule *rules = PROGRAM_AT(program, struct rule, filter->rules.offset);
        for (u32 i = 0; i < filter->rules.count && !packet->outcome.rule; i++)
            packet->outcome.rule = rules[i].id == cause ? i + 1 : 0;
        if (packet->outcome.rule || filter->id == cause)
            packet->outcome.stage = lowest_bit(bits) + 1;
    }
}

// Comes before the stages. Returns whether they are to run.
DEVICE bool connection_admit(const struct stage_context *context, struct flow *flow,
                             struct packet *packet) {
    u32 flags = packet->headers.tcp_flags;
    if ((flags & (TCP_SYN | TCP_RST)) == TCP_SYN)
        connection_take_syn(context, flow, packet);
    else
        connection_take_other(context, flow, packet);
    flow->established |= !(flags & TCP_SYN) || packet->headers.end > packet->headers.payload;
    flow->closed |= (flags & (TCP_FIN | TCP_RST)) != 0;
    if (flags & TCP_FIN) {
        flow->has_fin = true;
        flow->fin = packet_data_end_seq(packet);
    }
    if (!flow->block.action)
        return true;
    // If the server doubted our reset, the client's own ends the connection there.
    bool resets = flow->block.action == ACTION_RESET;
    if (context->program->pipelines[packet->pipeline].enforces && !(resets && flags & TCP_RST)) {
        connection_drop(context->program, packet, flow->block.cause);
        packet->resets = resets ? RESET_SENDER : 0;
    }
    return false;
}

// Where the stream stood before the stages ran.
struct connection_mark {
    u32 lacking;
    bool in_mid_message;
};

DEVICE struct connection_mark connection_mark_of(const struct flow *flow) {
    struct connection_mark mark = {flow->stream.next + flow->stream.pending,
                                   flow_is_in_mid_message(flow)};
    return mark;
}

DEVICE_CALL void connection_meet_guard(struct stage_call call) {
    const struct pipeline *pipeline = &call.context->program->pipelines[call.packet->pipeline];
    if (!call.flow->guard_blocks) {
        struct reading reading;
        reading.call = call;
        reading.pipeline = pipeline;
        reading_undecided(&reading, MESSAGE_UNKNOWN, REASON_UNDECIDED_AMBIGUOUS, false);
    } else if (pipeline->enforces) {
        connection_drop(call.context->program, call.packet, call.flow->block.cause);
    }
}

// Comes after the stages.
DEVICE void connection_review(const struct stage_call *call, struct connection_mark mark) {
    struct flow *flow = call->flow;
    struct packet *packet = call->packet;
    struct segment segment = packet_segment(packet);
    if (flow->block.action) {
        u32 lacking = segment_covers(segment, mark.lacking) ? mark.lacking : segment.seq;
        packet->reset_offset = min_u32(lacking - segment.seq, 0xffff);
        flow->block.lacking = lacking;
        flow->block.partly_sent = mark.in_mid_message;
    } else if (flow_is_guarded(flow, call->turn->now_s) && !packet->outcome.verdict &&
               segment_covers(segment, flow->block.lacking)) {
        connection_meet_guard(*call);
    }
}

// A FIN or a reset may be a feint, so neither frees a flow that is blocked or in mid-message.
DEVICE u32 flow_rank_of(const struct flow *flow, u32 now_s) {
    const struct stream *stream = &flow->stream;
    if (flow->block.action || flow_is_in_mid_message(flow) ||
        (flow->guard_blocks && flow_is_guarded(flow, now_s)))
        return RANK_JUDGED;
    if (flow->closed)
        return RANK_CLOSED;
    if (stream->kind || stream->tunnel)
        return RANK_JUDGED;
    if (!flow->established)
        return RANK_HALF_OPEN;
    return stream->mode == STREAM_MESSAGES && !flow->tail_length ? RANK_SILENT : RANK_UNRECOGNISED;
}

DEVICE void connection_leave(const struct stage_context *context, struct flow *flow, u32 now_s) {
    mirror_update(&context->common->flows, flow);
    u32 rank = flow_rank_of(flow, now_s);
    u32 timeout_s = context->program->flow_timeout_s;
    if (rank <= RANK_HALF_OPEN)
        timeout_s =
            min_u32(timeout_s, rank == RANK_CLOSED ? CLOSED_TIMEOUT_S : HALF_OPEN_TIMEOUT_S);
    else if (flow->block.action || flow_is_in_mid_message(flow))
        timeout_s = max_u32(timeout_s, LEAST_BLOCKED_TIMEOUT_S);
    common_store(flow_claim(&context->common->flows, flow), claim_of(now_s + timeout_s + 1, rank));
}
