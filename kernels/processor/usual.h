// The ordered section's fast path on a GPU. It takes most segments of a pipeline that has only
// filters there, and leaves the flow as process_ordered would.
//
// A GPU's thread spends some 50 cycles on each condition that it loads and branches on. So this
// works on copies in registers, where conditions combine without branches. It must not pass their
// addresses to a call, which would put them on the stack. A CPU is quicker without the copies.
#pragma once

#include "kernels/processor/process.h"
#include "kernels/stages/stream/usual.h"

#if WARP_LANES > 1

// Whether the segment changes no TCP state, other than to establish or close the connection.
DEVICE bool segment_is_usual(const struct flow *flow, const struct packet *packet) {
    bool is_unusual = (packet->headers.flags & IS_VIEW) |
                      (packet->headers.tcp_flags & (TCP_SYN | TCP_RST)) | flow->block.action |
                      flow->has_proposal | flow->has_holes | flow->was_evicted;
    return !is_unusual & packet_is_segment(packet);
}

// What the TCP state and the stages note of any usual segment, but for the content filters.
DEVICE void flow_note_usual(const struct pipeline *pipeline, struct flow *flow,
                            const struct packet *packet, u32 now_s) {
    if (flow->guard)
        flow_age_guard(flow, packet, now_s);
    flow->established = true;
    flow_note_fin(flow, packet);
    flow->seen_s = now_s;
    if (pipeline->stream_filters[MESSAGE_UNKNOWN])
        stream_note_payload(&flow->stream, packet, packet->headers.end - packet->headers.payload);
    if (flow->has_tail_end & !pipeline->content_filters && packet_payload(packet).length)
        content_forget_tail(flow);
}

// Ends the work on a segment that has passed. `flow` is a copy of the call's, and `summary` is as
// for connection_leave.
DEVICE void usual_leave(const struct stage_call *call, const struct flow *flow, u64 summary) {
    const struct flow_table *table = &DEREF(call->context->engine_state).flows;
    u32 now_s = call->task->now_s;
    dev_store(flow_expiry(table, flow),
              flow_expiry_of(flow, call->context->program->flow_timeout_s, now_s));
    if (table->mirror.entries && mirror_summary(flow) != summary)
        mirror_save_flow(table, call->flow, now_s);
}

// The same for a payload that the content filters have searched.
DEVICE_CALL void usual_count_and_leave(SHARED(const struct stage_context) context,
                                       SHARED(struct packet) packet,
                                       SHARED(const struct flow_task) task,
                                       SHARED(struct flow) stored, u64 summary) {
    struct stage_call call = {.context = context, .packet = packet, .flow = stored, .task = task};
    content_count_usual(&call);
    content_note_usual(&call);
    if (!pipeline_of(&call)->stream_filters[MESSAGE_UNKNOWN])
        connection_pass_unread(flow_call_of(&call));
    struct flow flow = DEREF(stored);
    usual_leave(&call, &flow, summary);
}

DEVICE_CALL void usual_report_preparsed(SHARED(const struct stage_context) context,
                                        SHARED(struct packet) packet,
                                        SHARED(const struct flow_task) task, u32 kind) {
    struct stage_call call = {.context = context, .packet = packet, .task = task};
    preparsed_report(&call, kind);
}

// `copy` is the packet's flow. Returns an enum usual_step, but not USUAL_PREPARSED.
DEVICE u32 usual_take_segment(SHARED(const struct stage_context) context,
                              SHARED(struct packet) record, SHARED(const struct flow_task) task,
                              SHARED(struct flow_copy) copy, struct usual_way way) {
    const struct flow_table *table = &DEREF(context->engine_state).flows;
    const struct pipeline *pipeline = &context->program->pipelines[record->pipeline];
    bool searches = way.is_prepared && task->is_searched;
    bool has_literals = searches && way.for_warp && task_has_literals(&DEREF(task)) &&
                        content_follows_streams(pipeline); // see message_review
    if (searches && !has_literals &&
        !(segment_is_usual(&copy->flow, &DEREF(record)) &&
          content_passes_usual(context, record, task, &copy->flow)))
        return USUAL_NOT;
    struct packet packet = DEREF(record);
    struct flow flow = copy->flow;
    if (!(pipeline->has_only_filters & segment_is_usual(&flow, &packet)) ||
        flow_has_timed_out(table, &flow, task->now_s))
        return USUAL_NOT;
    u64 summary = mirror_summary(&flow);
    flow_note_usual(pipeline, &flow, &packet, task->now_s);
    u32 step = USUAL_DONE;
    if (pipeline->stream_filters[MESSAGE_UNKNOWN] && stream_has_work(pipeline, &flow, &packet))
        step = stream_take_usual(table, pipeline, &flow, &packet, &DEREF(task), way);
    else if (has_literals || segment_is_guarded(&flow, packet_segment(&packet)))
        return USUAL_NOT;
    copy->flow.reasm.ref = flow.reasm.ref;
    if (step == USUAL_NOT || step == USUAL_MAY_END)
        return step;
    copy->flow = flow;
    struct stage_call call = {
        .context = context, .packet = record, .flow = &copy->flow, .task = task};
    if (packet.headers.tcp_flags & TCP_FIN && flow_has_buffers(&flow))
        connection_spare_buffers(flow_call_of(&call));
    if (searches)
        usual_count_and_leave(context, record, task, call.flow, summary);
    else
        usual_leave(&call, &flow, summary);
    if (step == USUAL_PREPARSED)
        usual_report_preparsed(context, record, task, copy->flow.stream.kind);
    return USUAL_DONE;
}

// These two are compiled apart, so that the first has no jumps over code that it never needs.
DEVICE_CALL u32 usual_take_plain(SHARED(const struct stage_context) context,
                                 SHARED(struct packet) packet, SHARED(const struct flow_task) task,
                                 SHARED(struct flow_copy) copy, bool takes_part, bool for_warp) {
    struct usual_way way = {.is_prepared = false, .for_warp = for_warp};
    return takes_part ? usual_take_segment(context, packet, task, copy, way) : (u32)USUAL_NOT;
}

DEVICE_CALL u32 usual_take_prepared(SHARED(const struct stage_context) context,
                                    SHARED(struct packet) packet,
                                    SHARED(const struct flow_task) task,
                                    SHARED(struct flow_copy) copy, bool takes_part, bool for_warp) {
    struct usual_way way = {.is_prepared = true, .for_warp = for_warp};
    return takes_part ? usual_take_segment(context, packet, task, copy, way) : (u32)USUAL_NOT;
}

// One thread takes the packet, whose flow is in `copy`, as far as it can. After USUAL_DONE the
// caller must call process_end_usual, before any other packet of the flow.
//
// Where one lane has the packet, the whole warp should make the call. A GPU lets lanes that skip it
// run ahead, and they are slow to meet again.
DEVICE u32 process_usual(const struct stage_context *context, struct packet *packet,
                         const struct flow_task *task, struct flow_copy *copy, bool takes_part,
                         bool for_warp) {
    if (task->is_searched | (task->head_bytes != 0))
        return usual_take_prepared(context, packet, task, copy, takes_part, for_warp);
    return usual_take_plain(context, packet, task, copy, takes_part, for_warp);
}

// It takes a fence, for which the packet itself need not wait.
DEVICE void process_end_usual(const struct stage_context *context, const struct flow_task *task,
                              struct flow_copy *copy) {
    struct pool_user user = pool_user_of(&DEREF(context->engine_state).flows, task);
    flow_unlock_buffer(&user, &copy->flow);
}

// The same after the flow's last packet, which may have been retired: it does not use the program.
DEVICE_CALL void process_unlock_usual(SHARED(const struct stage_context) context,
                                      SHARED(const struct flow_task) task,
                                      SHARED(struct flow_copy) copy) {
    process_end_usual(&DEREF(context), &DEREF(task), &DEREF(copy));
    flow_put_back(&DEREF(context->engine_state).flows, &DEREF(copy));
}

#endif
