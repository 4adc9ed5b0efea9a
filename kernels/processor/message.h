// A warp takes a segment that ends a usual message, for which usual.h has returned
// USUAL_MAY_END. With process_end_usual, it leaves the packet and the flow as process_ordered
// would.
#pragma once

#include "kernels/processor/usual.h"

#if WARP_LANES > 1

// Locking a flow empties L1, and the rules would then miss it once for each table. This loads what
// lies just before the pipeline's stages, which for most specs is all of them. Every lane calls it.
DEVICE void message_prefetch_tables(const struct program *program, u32 pipeline) {
    enum { LANE_BYTES = 224, BYTES = WARP_LANES * LANE_BYTES };
    static_assert(BYTES <= sizeof(struct program), "the stages follow the program's header");
    struct table stages = program->pipelines[pipeline].stages;
    u32 start = stages.offset + stages.count * sizeof(struct stage) - BYTES;
    dev_prefetch_to_l1(PROGRAM_AT(program, u8, start + lane_index() * LANE_BYTES), LANE_BYTES);
}

// For a flow that is blocked or guarded, or a payload with literals.
DEVICE_CALL void message_review(struct stage_call call, struct stream_position before) {
    bool has_literals = task_has_literals(call.task);
    if (!has_literals)
        content_count_usual(&call);
    for (u32 bits = has_literals ? pipeline_of(&call)->content_filters : 0;
         filters_next(&call, &bits);)
        content_filter_run(&call);
    if (call.flow->guard)
        flow_age_guard(call.flow, call.packet, call.task->now_s);
    connection_review(call, before);
    if (!call.packet->outcome.verdict)
        stages_note_passed(&call);
    connection_leave(flow_call_of(&call), ~mirror_summary(call.flow),
                     call.context->program->flow_timeout_s);
}

// The leader calls it, once the filters have judged the message.
DEVICE void message_pass(struct stage_call call, const struct usual_message *usual) {
    const struct flow_table *table = &DEREF(call.context->engine_state).flows;
    struct pool_user user = pool_user_of(table, &DEREF(call.task));
    struct flow flow = DEREF(call.flow);
    struct stream_position before = stream_position_of(&flow);
    u32 bytes = call.packet->headers.end - call.packet->headers.payload;
    u64 summary = mirror_summary(&flow);
    if (flow.stream.pending)
        reasm_extend(&user, &flow.reasm, bytes);
    stream_pass_usual(&flow, usual->kind, usual->length, usual->body_length,
                      before.missing_seq + bytes);
    flow.established = true;
    flow.seen_s = user.now_s;
    bool needs_review = flow.block.action | flow.guard | task_has_literals(&DEREF(call.task));
    if (!needs_review & !call.task->is_searched)
        content_forget_tail(&flow);
    DEREF(call.flow) = flow;
    if (needs_review)
        message_review(call, before);
    else if (call.task->is_searched)
        usual_count_and_leave(call.context, call.packet, call.task, call.flow, summary);
    else
        usual_leave(&call, &flow, summary);
}

// The message so far, which ends with the segment. Every lane calls it.
DEVICE struct text message_join(const struct stage_call *call, bool is_written) {
    const struct packet *packet = call->packet;
    const struct flow *flow = call->flow;
    struct pool_user user = pool_user_of(&call->context->engine_state->flows, call->task);
    struct text text = text_of(packet->data + packet->headers.payload,
                               packet->headers.end - packet->headers.payload);
    if (!flow->stream.pending)
        return text;
    if (!is_written)
        reasm_write_together(&user, &flow->reasm, text);
    return stream_joined_text(&user, flow, text);
}

// Every lane calls it. `is_written` says that process_usual has put the segment in the flow's
// buffer. Returns false, with nothing done, unless the message is whole and usual, and the rest of
// the segment needs no parsing.
DEVICE_CALL bool process_message(SHARED(const struct stage_context) context,
                                 SHARED(struct packet) packet, SHARED(const struct flow_task) task,
                                 SHARED(struct flow) flow, bool is_written) {
    struct stage_call call = {
        .context = context, .packet = packet, .tile = tile_of_width(1), .flow = flow, .task = task};
    struct usual_message usual;
    struct text text = message_join(&call, is_written);
    if (!usual_read(text, &usual) || usual.length > pipeline_of(&call)->usual_bytes[usual.kind])
        return false;
    u32 bits = pipeline_of(&call)->stream_filters[usual.kind];
    warp_sync(); // all lanes have read the flow
    if (lane_is_leader())
        usual_report(&call, usual.kind, text_before(text, usual.length), usual.sent_host);
    warp_sync();
    ROLLED
    for (; bits && !packet->outcome.verdict; bits &= bits - 1) {
        stage_choose(&call, lowest_bit(bits));
        filter_judge_together(call, &usual);
    }
    warp_sync();
    if (lane_is_leader())
        message_pass(call, &usual);
    warp_sync();
    return true;
}

#endif
