// What stages do outside their own step in a pipeline. The worker calls these, and names no stage.
#pragma once

#include "kernels/stages/all.h"
#include "kernels/stages/content_search.h"
#include "kernels/stages/content_usual.h"
#include "kernels/stages/stream/usual.h"

// Lane i has packet i.
DEVICE bool burst_is_of_one_flow(struct burst burst) {
    const struct flow_task *task = &burst.tasks[min_u32(lane_index(), burst.count - 1)];
    return !warp_ballot(!task->waits || !task->has_key || task->id != burst.tasks->id);
}

// Spares the owner of a busy connection most stages; see stages_skip_speculation.
DEVICE_CALL void stages_prepare_run(SHARED(const struct stage_context) context,
                                    struct burst burst) {
    u32 own = min_u32(lane_index(), burst.count - 1);
    struct flow_task *task = &burst.tasks[own];
    struct stage_call call = {.context = context, .packet = &burst.packets[own]};
    bool is_clear = own && own == lane_index() && pipeline_of(&call)->content_filters &&
                    content_is_clear(context->program, burst, own);
    if (is_clear)
        task->content_is_clear = true;
    if (own == lane_index() && pipeline_of(&call)->stream_filters[MESSAGE_HTTP])
        task->is_no_request = !text_starts_like_request(packet_payload(call.packet));
    warp_sync();
}

#if WARP_LANES > 1

enum { MOST_PREPARSED = 8 }; // in a burst; more end sooner in an owner, with a thread each

DEVICE_CALL u32 burst_find_messages(SHARED(const struct stage_context) context,
                                    struct burst burst) {
    u32 own = lane_index();
    u32 messages = warp_ballot(
        own < burst.count &&
        segment_is_for_preparsing(context->program, &burst.packets[own], &burst.tasks[own]));
    return bit_count(messages) <= MOST_PREPARSED ? messages : 0;
}

// Returns a bit for each packet that is to go through stages_preparse. `has_few_owners` says that
// messages are better parsed in a reader, whether or not one connection fills the burst.
DEVICE u32 stages_find_messages(const struct stage_context *context, struct burst burst,
                                bool has_few_owners) {
    bool is_wanted = context->program->needs_flows && burst.count > 1 &&
                     (has_few_owners || burst_is_of_one_flow(burst));
    return is_wanted ? burst_find_messages(context, burst) : 0;
}

// Every lane of a warp calls it, which need not be the burst's own.
DEVICE void stages_preparse(const struct stage_context *context, struct burst burst, u32 i) {
    stream_preparse(context, &DEREF(burst.packets) + i, &DEREF(burst.tasks) + i);
}

#endif

// Work that needs no flow, and that the lanes share. They all call it before the ordered section.
DEVICE void stages_prepare_burst(const struct stage_context *context, struct suffix_filter suffixes,
                                 struct burst burst) {
    const struct program *program = context->program;
    if (program->searches)
        content_search_burst(program, suffixes, burst);
    if (WARP_LANES > 1 && program->needs_flows && burst.count > 1 && burst_is_of_one_flow(burst))
        stages_prepare_run(context, burst);
}

// Every lane of a warp that has nothing else to do calls it. Returns whether it has found work.
DEVICE bool stages_use_idle_warp(const struct stage_context *context) {
    const struct program *program = context->program;
    bool worked = false;
    for (u32 i = 0; i < program->block_ring_count; i++)
        worked |=
            program->assemblers[i] && gaps_help_fill(assembler_of(context, program->assemblers[i]));
    return worked;
}

// Runs after the ordered section's stages, for a segment that they have passed.
DEVICE void stages_note_passed(const struct stage_call *call) {
    const struct pipeline *pipeline = pipeline_of(call);
    if (pipeline->content_filters && call->context->program->tail_bytes)
        content_note_passed(*call);
    else if (call->flow->has_tail_end)
        content_forget(*call);
    if (!pipeline->stream_filters[MESSAGE_UNKNOWN] && !call->packet->outcome.verdict)
        connection_pass_unread(flow_call_of(call));
}

// False if the fast path is sure to leave the packet to the general code.
DEVICE bool task_may_be_usual(const struct pipeline *pipeline, const struct flow_task *task) {
    return (pipeline->has_only_filters != 0) & !task_has_literals(task);
}

// Starts to fetch what the content filters will read of a segment and of its flow.
DEVICE void stages_prefetch(const struct flow_table *table, const struct flow *flow,
                            const struct packet *packet, const struct flow_task *task) {
    if (!task->is_searched)
        return;
    dev_prefetch(flow_tail_bytes(table, flow, table->tail_size));
    dev_prefetch(packet->data + packet->headers.payload);
    dev_prefetch(packet->data + min_u32(packet->headers.end, packet->length) - 1);
}

// A guess at the code that the packet will run in the ordered section, as an enum code_path.
DEVICE u32 stages_guess_path(const struct pipeline *pipeline, const struct flow *flow,
                             const struct packet *packet, const struct flow_task *task) {
    struct segment segment = packet_segment(packet);
    u32 path = pipeline->stream_filters[MESSAGE_UNKNOWN] ? stream_code_path(flow, segment)
                                                         : (u32)CODE_PATH_LIGHT;
    u32 flags = packet->headers.tcp_flags;
    bool has_literals = (pipeline->has_only_filters != 0) & task_has_literals(task);
    u32 with_literals = path < CODE_PATH_OPENS ? CODE_PATH_HEAD_ENDS : CODE_PATH_OPENS;
    if (flags & (TCP_SYN | TCP_RST) || flow->block.action)
        return min_u32(path, CODE_PATH_OPENS);
    if (flags & TCP_FIN)
        return has_literals ? with_literals : min_u32(path, CODE_PATH_CLOSES);
    bool is_next = path != CODE_PATH_LIGHT && pipeline->has_only_filters &&
                   !(packet->headers.flags & IS_VIEW) && flow->stream.mode == STREAM_MESSAGES &&
                   segment.seq == stream_awaited(&flow->stream);
    if (is_next && task->head_bytes && !flow->stream.pending && !has_literals)
        return CODE_PATH_PREPARSED;
    if (is_next && (!has_literals || content_follows_streams(pipeline)) &&
        segment_may_end_usual_message(flow, segment, path))
        return CODE_PATH_MESSAGE;
    return has_literals ? with_literals : path;
}

// The same guess for a packet that follows others of its flow, before those have run. `earlier` is
// the guess for the one before it.
DEVICE u32 stages_guess_later_path(const struct pipeline *pipeline, const struct flow *flow,
                                   const struct packet *packet, const struct flow_task *task,
                                   u32 earlier) {
    if (earlier == CODE_PATH_LIGHT)
        return stages_guess_path(pipeline, flow, packet, task);
    u32 kind = earlier == CODE_PATH_HELLO ? MESSAGE_TLS : MESSAGE_HTTP;
    return earlier <= CODE_PATH_BUFFER && part_may_end_message(kind, packet_segment(packet).text)
               ? (u32)CODE_PATH_MESSAGE
               : earlier;
}

// The hooks below are for runs of segments; see processor/runs.h.

// Whether the stages can run on the packet ahead of its turn, with `call->flow` as it was before
// the run. If so, it prepares the flow's copy. `previous` is the task of the speculation's previous
// packet, if it has one.
DEVICE bool stages_begin_speculation(const struct stage_call *call,
                                     const struct flow_task *previous) {
    const struct pipeline *pipeline = pipeline_of(call);
    struct flow *flow = call->flow;
    struct segment segment = packet_segment(call->packet);
    u32 tail_bytes = call->context->program->tail_bytes;
    if (!pipeline->has_only_filters)
        return false;
    if (!pipeline->content_filters || !tail_bytes || !segment.text.length)
        return true;
    if (previous) {
        flow->tail_end = segment.seq;
        flow_note_tail_searched(call, previous);
    }
    return flow->has_tail_end && flow->tail_end == segment.seq &&
           segment.text.length >= tail_bytes && !history_touches_holes(flow, segment, tail_bytes);
}

// Takes the place of the stages, and returns true, if they would do nothing but count. Call it
// after stages_begin_speculation.
DEVICE bool stages_skip_speculation(struct stage_call call, const struct flow_task *previous) {
    u32 bits = pipeline_of(&call)->content_filters;
    if (call.speculation->starts_message || (bits && !(call.task->content_is_clear && previous &&
                                                       previous->seqn + 1 == call.task->seqn)))
        return false;
    while (filters_next(&call, &bits))
        stage_count_payload(&call, filter_of(&call)->seen_counter);
    return true;
}

// A guess at whether the packet starts a message, and so changes the flow for those after it.
DEVICE bool stages_guess_message(const struct stage_call *call) {
    return pipeline_of(call)->stream_filters[MESSAGE_UNKNOWN] &&
           call->flow->stream.mode == STREAM_MESSAGES && !call->task->is_no_request &&
           (call->task->head_bytes || text_starts_like_request(packet_segment(call->packet).text));
}

// `before` is the flow after the run's last message before this packet.
DEVICE bool stages_confirm_speculation(const struct stage_call *call, const struct flow *before) {
    const struct pipeline *pipeline = pipeline_of(call);
    return !pipeline->stream_filters[MESSAGE_UNKNOWN] ||
           stream_confirms(pipeline, before, call->packet, call->speculation->starts_message);
}

// `call->flow` is the flow after the run's last message. So many bytes followed that message's
// packet, and `call->packet` is the run's last with payload.
DEVICE void stages_end_run(const struct stage_call *call, u32 bytes) {
    const struct pipeline *pipeline = pipeline_of(call);
    if (pipeline->stream_filters[MESSAGE_UNKNOWN])
        stream_note_payload(&call->flow->stream, call->packet, bytes);
    if (pipeline->content_filters && call->context->program->tail_bytes)
        call->flow->tail_end = packet_segment(call->packet).seq;
    stages_note_passed(call);
}
