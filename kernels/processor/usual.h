// The ordered section's fast path on a GPU. It takes most segments of a pipeline whose filters all
// parse the stream, and leaves the flow as process_ordered would.
//
// A GPU's thread spends some 50 cycles on each condition that it loads and branches on. So this
// works on copies in registers, where conditions combine without branches. It must not pass their
// addresses to a call, which would put them on the stack. A CPU is quicker without the copies.
#pragma once

#include "kernels/processor/process.h"
#include "kernels/stages/stream/usual.h"

#if WARP_LANES > 1

// Whether the segment changes no TCP state, other than to establish the connection.
DEVICE bool segment_is_usual(const struct flow *flow, const struct packet *packet) {
    bool is_unusual = (packet->headers.flags & IS_VIEW) |
                      (packet->headers.tcp_flags & (TCP_SYN | TCP_FIN | TCP_RST)) |
                      flow->block.action | flow->has_proposal | flow->has_holes | flow->was_evicted;
    return !is_unusual & packet_is_segment(packet);
}

// What the TCP state and the stages note of any usual segment.
DEVICE void flow_note_usual(struct flow *flow, const struct packet *packet, u32 now_s) {
    if (flow->guard)
        flow_age_guard(flow, packet, now_s);
    flow->established = true;
    flow->seen_s = now_s;
    stream_note_payload(&flow->stream, packet, packet->headers.end - packet->headers.payload);
    if (packet_payload(packet).length && flow->has_tail_end)
        content_forget_tail(flow);
}

// For a packet with a key. `copy` is either the packet's flow, or not locked; in that case it is
// locked if the flow is easy to find. Returns an enum usual_step. After USUAL_DONE the caller must
// call process_end_usual, before any other packet of the flow.
//
// Where one lane has the packet, the whole warp should make the call. A GPU lets lanes that skip it
// run ahead, and they are slow to meet again.
DEVICE_CALL u32 process_usual(SHARED(const struct stage_context) context,
                              SHARED(const struct packet) record,
                              SHARED(const struct flow_task) task, SHARED(struct flow_copy) copy,
                              bool takes_part) {
    if (!takes_part)
        return USUAL_NOT;
    const struct flow_table *table = &DEREF(context->engine_state).flows;
    const struct pipeline *pipeline = &context->program->pipelines[record->pipeline];
    u32 timeout_s = context->program->flow_timeout_s;
    bool has_only_streams = pipeline->has_only_streams;
    copy->locked = copy->locked || flow_find_quickly(table, task->id, record->port, &copy->flow);
    if (!copy->locked)
        return USUAL_NOT;
    struct packet packet = DEREF(record);
    struct flow flow = copy->flow;
    u32 now_s = task->now_s;
    if (!(has_only_streams & segment_is_usual(&flow, &packet)) ||
        flow_has_timed_out(table, &flow, now_s))
        return USUAL_NOT;
    u64 summary = mirror_summary(&flow);
    flow_note_usual(&flow, &packet, now_s);
    if (stream_has_work(pipeline, &flow, &packet)) {
        u32 step = stream_take_usual(table, pipeline, &flow, &packet, &DEREF(task));
        copy->flow.reasm.ref = flow.reasm.ref;
        if (step != USUAL_DONE)
            return step;
    } else if (segment_is_guarded(&flow, packet_segment(&packet))) {
        return USUAL_NOT;
    }
    copy->flow = flow;
    dev_store(flow_expiry(table, &flow), flow_expiry_of(&flow, timeout_s, now_s));
    if (table->mirror.entries && mirror_summary(&flow) != summary)
        mirror_save_flow(table, &copy->flow, now_s);
    return USUAL_DONE;
}

// It takes a fence, for which the packet itself need not wait.
DEVICE void process_end_usual(const struct stage_context *context, const struct flow_task *task,
                              struct flow_copy *copy) {
    struct pool_user user = pool_user_of(&DEREF(context->engine_state).flows, task);
    flow_unlock_buffer(&user, &copy->flow);
}

#endif
