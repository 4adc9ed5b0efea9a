// The fast path of the content filters, for a segment that directly follows the flow's tail and
// matches no rule. It is in two halves, so that nothing has changed if another filter's fast path
// gives up between them.
#pragma once

#include "kernels/stages/content_filter.h"

// Whether a reader has found a whole literal in the payload.
DEVICE bool task_has_literals(const struct flow_task *task) {
    return task->found_rules % (1U << MOST_MASKED_RULES) | task->found_parts;
}

// A bit for each stage before the pipeline's first stream filter.
DEVICE u32 stages_before_streams(const struct pipeline *pipeline) {
    u32 streams = pipeline->stream_filters[MESSAGE_UNKNOWN];
    return (streams & -streams) - 1;
}

// Whether the content filters all come after the first stream filter, which applies the rules of
// its kind. A warp may then judge a message first, and leave a payload with literals to the
// filters' general code.
DEVICE bool content_follows_streams(const struct pipeline *pipeline) {
    return !(pipeline->content_filters & stages_before_streams(pipeline));
}

// Whether the filters would do nothing but count the payload. It is for a plain segment of a flow
// that has no holes, and was not evicted.
DEVICE_CALL bool content_passes_usual(SHARED(const struct stage_context) context,
                                      SHARED(struct packet) packet,
                                      SHARED(const struct flow_task) task,
                                      SHARED(struct flow) flow) {
    struct stage_call call = {.context = context, .packet = packet, .flow = flow, .task = task};
    const struct program *program = context->program;
    if ((u32)task_has_literals(&DEREF(task)) | packet_truncated(&DEREF(packet)) |
        (packet->headers.end > packet->length) | !flow->has_tail_end |
        (flow->tail_end != packet->seq))
        return false;
    ROLLED
    for (u32 bits = pipeline_of(&call)->content_filters; filters_next(&call, &bits);) {
        const struct literal_set *set = &content_tables_of(program, call.stage)->literals;
        if (!content_needs_literal(program, call.stage) ||
            (set->longest > 1 && literal_search_first(content_search_tail(
                                     &call, set, literal_search_from(0))) != NO_RULE))
            return false;
    }
    return true;
}

// Counts the payload in each filter that the packet has reached. If it has a verdict, that is from
// the first of the stream filters, which applies the rules of them all.
DEVICE void content_count_usual(const struct stage_call *call) {
    const struct program *program = call->context->program;
    const struct pipeline *pipeline = pipeline_of(call);
    const struct stage *stages = PROGRAM_AT(program, struct stage, pipeline->stages.offset);
    u32 reached = call->packet->outcome.verdict ? stages_before_streams(pipeline) : ~0U;
    ROLLED
    for (u32 bits = pipeline->content_filters & reached; bits; bits &= bits - 1)
        stage_count_payload(
            call,
            PROGRAM_AT(program, struct filter, stages[lowest_bit(bits)].options)->seen_counter);
}

// What content_note_passed does for a segment of which content_passes_usual was true.
DEVICE void content_note_usual(const struct stage_call *call) {
    u32 most = call->context->program->tail_bytes;
    if (!most) {
        content_forget_tail(&DEREF(call->flow));
        return;
    }
    flow_note_tail_searched(call, &DEREF(call->task));
    flow_extend_tail(&DEREF(call->context->engine_state).flows, &DEREF(call->flow), most,
                     packet_payload(&DEREF(call->packet)));
}
