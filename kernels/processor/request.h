// A warp takes a segment that ends a usual request's head, for which process_usual has returned
// USUAL_REQUEST. With process_end_usual, it leaves the packet and the flow as process_ordered
// would.
#pragma once

#include "kernels/processor/usual.h"
#include "kernels/rules/together.h"

#if WARP_LANES > 1

DEVICE_CALL void request_note(struct stage_call call, struct http_head head) {
    struct message message = {.kind = MESSAGE_HTTP, .http = head};
    message_add_notes(&call, &message);
}

// Locking a flow empties L1, and the rules would then miss it once for each table. This loads what
// lies just before the pipeline's stages, which for most specs is all of them. Every lane calls it.
DEVICE void request_prefetch_tables(const struct program *program, u32 pipeline) {
    enum { LANE_BYTES = 224, BYTES = WARP_LANES * LANE_BYTES };
    static_assert(BYTES <= sizeof(struct program), "the stages follow the program's header");
    struct table stages = program->pipelines[pipeline].stages;
    u32 start = stages.offset + stages.count * sizeof(struct stage) - BYTES;
    dev_prefetch_to_l1(PROGRAM_AT(program, u8, start + lane_index() * LANE_BYTES), LANE_BYTES);
}

// For a flow that is blocked or guarded.
DEVICE_CALL void request_review(struct stage_call call, struct stream_position before) {
    if (call.flow->guard)
        flow_age_guard(call.flow, call.packet, call.task->now_s);
    connection_review(call, before);
    if (!call.packet->outcome.verdict && call.flow->has_tail_end)
        content_forget_tail(call.flow);
    connection_leave(flow_call_of(&call), ~mirror_summary(call.flow),
                     call.context->program->flow_timeout_s);
}

// The leader calls it, once the filters have judged the head.
DEVICE void request_pass(struct stage_call call, u32 head_bytes, u32 body_bytes) {
    const struct flow_table *table = &DEREF(call.context->engine_state).flows;
    u32 timeout_s = call.context->program->flow_timeout_s;
    struct pool_user user = pool_user_of(table, &DEREF(call.task));
    struct flow flow = DEREF(call.flow);
    struct stream *stream = &flow.stream;
    struct stream_position before = {.missing_seq = stream_awaited(stream),
                                     .in_mid_message = stream->pending != 0};
    u32 bytes = call.packet->headers.end - call.packet->headers.payload;
    struct framing framing = {.body_length = body_bytes};
    if (stream->pending)
        reasm_extend(&user, &flow.reasm, bytes);
    stream->kind = MESSAGE_HTTP;
    stream->exempt = false;
    stream_pass_bytes(stream, head_bytes, framing_digest(&framing));
    skip_body(&stream->next, &stream->steps_left, body_bytes);
    stream->in_body = seq_before(before.missing_seq + bytes, stream->next);
    flow.established = true;
    flow.logs = false;
    flow.seen_s = user.now_s;
    bool needs_review = flow.block.action | flow.guard;
    if (flow.has_tail_end & !needs_review)
        content_forget_tail(&flow);
    DEREF(call.flow) = flow;
    if (needs_review) {
        request_review(call, before);
        return;
    }
    dev_store(flow_expiry(table, &flow), flow_expiry_of(&flow, timeout_s, user.now_s));
    if (table->mirror.entries)
        mirror_save_flow(table, call.flow, user.now_s);
}

// Every lane calls it. Returns false, with nothing done, unless the head is whole and usual, and
// the segment ends within the request.
DEVICE_CALL bool process_request(SHARED(const struct stage_context) context,
                                 SHARED(struct packet) packet, SHARED(const struct flow_task) task,
                                 SHARED(struct flow) flow) {
    struct stage_call call = {
        .context = context, .packet = packet, .tile = tile_of_width(1), .flow = flow, .task = task};
    struct pool_user user = pool_user_of(&context->engine_state->flows, &DEREF(task));
    struct text text = text_of(packet->data + packet->headers.payload,
                               packet->headers.end - packet->headers.payload);
    if (flow->stream.pending)
        text = text_of(buffer_data(&user, flow->reasm.ref) + (flow->stream.next - flow->reasm.base),
                       flow->stream.pending + text.length);
    u32 bits = pipeline_of(&call)->stream_filters[MESSAGE_HTTP];
    struct usual_head usual;
    if (!http_read_usual(text, &usual) || usual.head.length + usual.head.body_length < text.length)
        return false;
    warp_sync(); // all lanes have read the flow
    if (lane_is_leader()) {
        filters_count_seen(&call, bits);
        if (packet->watched & WATCH_NOTES)
            request_note(call, usual.head);
    }
    warp_sync();
    ROLLED
    for (; bits && !packet->outcome.verdict; bits &= bits - 1) {
        stage_choose(&call, lowest_bit(bits));
        filter_judge_together(call, &usual);
    }
    warp_sync();
    if (lane_is_leader())
        request_pass(call, usual.head.length, usual.head.body_length);
    warp_sync();
    return true;
}

#endif
