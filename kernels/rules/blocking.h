// Keeps a connection blocked once a filter has dropped one of its segments.
#pragma once

#include "kernels/rules/undecided.h"

// Drops a packet of a blocked connection. It names the stage and rule, if the pipeline has them.
DEVICE_CALL void connection_drop(const struct program *program, struct packet *packet, u32 cause) {
    const struct pipeline *pipeline = &program->pipelines[packet->pipeline];
    const struct stage *stages = PROGRAM_AT(program, struct stage, pipeline->stages.offset);
    packet_drop(packet, REASON_CONNECTION_BLOCKED);
    for (u32 bits = pipeline->flow_stages; bits && !packet->outcome.stage; bits &= bits - 1) {
        const struct filter *filter =
            PROGRAM_AT(program, struct filter, stages[lowest_bit(bits)].options);
        packet->outcome.rule = rule_with_id(program, filter, cause);
        if (packet->outcome.rule || filter->id == cause)
            packet->outcome.stage = lowest_bit(bits) + 1;
    }
}

// The client's own reset passes, to end the connection at a server that ignored ours.
DEVICE_CALL void connection_refuse(const struct program *program, struct flow_call call) {
    struct packet *packet = call.packet;
    bool resets = call.flow->block.action == ACTION_RESET && packet_is_segment(packet);
    if (!(resets && packet->headers.tcp_flags & TCP_RST)) {
        connection_drop(program, packet, call.flow->block.cause);
        packet->resets = resets ? RESET_SENDER : 0;
    }
}

// Runs before the stages, and returns whether they are to run. A fragment may carry only part of
// the TCP header that the server will see, so it does not change the flow's state.
DEVICE bool connection_admit(const struct stage_call *call) {
    if (packet_is_segment(call->packet))
        connection_take_segment(flow_call_of(call));
    if (!call->flow->block.action)
        return true;
    connection_refuse(call->context->program, flow_call_of(call));
    return false;
}

// Where the stream stood before the stages ran.
struct stream_position {
    u32 missing_seq;
    bool in_mid_message;
};

DEVICE struct stream_position stream_position_of(const struct flow *flow) {
    return (struct stream_position){.missing_seq = stream_awaited(&flow->stream),
                                    .in_mid_message = flow_is_in_mid_message(flow)};
}

// The segment contains the guarded byte. Its sender will retransmit it, so the guard is extended.
DEVICE void connection_apply_guard(struct stage_call call) {
    struct flow *flow = call.flow;
    flow->guard_until_s = seq_max(flow->guard_until_s, call.task->now_s + 2 * GUARD_SECONDS);
    flow->guarded_bytes = 0;
    if (flow->guard == GUARD_BLOCKED)
        connection_drop(call.context->program, call.packet, flow->block.cause);
    else
        filters_undecided(&call, pipeline_of(&call)->flow_stages,
                          flow->guard == GUARD_GAP ? CAUSE_GAP : CAUSE_AMBIGUOUS, false);
}

// Runs after the stages, if the flow is blocked or guarded. It records where a new block lies in
// the stream, or applies the guard.
DEVICE_CALL void connection_review(struct stage_call call, struct stream_position before) {
    struct flow *flow = call.flow;
    struct packet *packet = call.packet;
    struct segment segment = packet_segment(packet);
    if (flow->block.action) {
        bool covers = segment_covers(segment, before.missing_seq);
        u32 missing_seq = covers ? before.missing_seq : segment.seq;
        packet->reset_offset = min_u32(missing_seq - segment.seq, 0xffff);
        flow->block.missing_seq = missing_seq;
        flow->block.partly_sent = before.in_mid_message;
        // A literal may end in a body, before the byte that the stream awaits.
        bool literal_may_precede =
            pipeline_of(&call)->content_filters && segment.seq != flow->block.missing_seq;
        flow->block.stops_at_missing =
            covers && flow->opened && !flow->guard && !literal_may_precede;
        flow->guard = GUARD_NONE;
    } else if (!packet->outcome.verdict && segment_is_guarded(flow, segment)) {
        connection_apply_guard(call);
    }
}
