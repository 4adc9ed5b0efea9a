// Takes a packet from its bytes to its verdict: parse, choose the pipeline, run the stages.
//
// The stages from a pipeline's first filter with flow state to its last are the ordered section,
// which runs on one thread with the flow locked. The other stages have the packet's whole tile.
#pragma once

#include "kernels/flow/eviction.h"
#include "kernels/net/reset.h"
#include "kernels/rules/blocking.h"
#include "kernels/stages/datagrams.h"
#include "kernels/stages/hooks.h"

DEVICE u32 choose_pipeline(const struct program *program, const struct packet *packet) {
    const struct program_port *port = &program->ports[packet->port];
    for (u32 i = 0; i < port->pipeline_count; i++) {
        u32 match = program->pipelines[port->pipelines[i]].match;
        if (packet_matches(program, match, packet))
            return port->pipelines[i];
    }
    return NO_PIPELINE;
}

DEVICE_CALL void classify_any(GLOBAL(const struct program) program, SHARED(struct packet) packet) {
    if (!(packet->headers.flags & IS_USUAL))
        packet_parse_unusual(packet);
    packet->pipeline = choose_pipeline(program, packet);
    if (packet->pipeline == NO_PIPELINE)
        packet->outcome.verdict = VERDICT_UNMATCHED;
    else if (packet->headers.defect && !program->pipelines[packet->pipeline].pass_malformed)
        packet_drop(packet, (enum reason)packet->headers.defect);
}

// For a packet that has just arrived. Returns false if classify_any must go on.
DEVICE bool classify_usual(const struct program *program, struct packet *packet) {
    u32 only_pipeline = program->ports[packet->port].only_pipeline;
    if (!packet_parse_usual(packet) || !only_pipeline)
        return false;
    packet->pipeline = only_pipeline - 1;
    return true;
}

DEVICE void classify(const struct program *program, struct packet *packet) {
    if (!classify_usual(program, packet))
        classify_any(program, packet);
}

// Every thread of the tile calls it, and gets the same answer.
DEVICE bool tile_finds_decided(const struct packet *packet, struct tile tile) {
    tile_sync(tile);
    bool decided = packet->outcome.verdict;
    tile_sync(tile); // all have read the verdict before the leader may set it
    return decided;
}

DEVICE void stage_choose(struct stage_call *call, u32 index) {
    call->stage =
        PROGRAM_AT(call->context->program, struct stage, pipeline_of(call)->stages.offset) + index;
    call->number = index + 1;
}

// Runs the stages [begin, end), and returns whether the packet is decided.
DEVICE_CALL bool run_any_stages(struct stage_call call, u32 begin, u32 end) {
    ROLLED
    for (u32 i = begin; i < end; i++) {
        stage_choose(&call, i);
        stage_run(&call);
        if (tile_finds_decided(call.packet, call.tile))
            return true;
    }
    return false;
}

// The same for stages outside the ordered section. Most pipelines start with `checksum` and end in
// a `forward` that only chooses the port, so those two are inline and the others out of the way.
DEVICE bool run_stages(struct stage_call *call, u32 begin, u32 end) {
    const struct pipeline *pipeline = pipeline_of(call);
    u32 plain_egress = end == pipeline->stages.count ? pipeline->plain_egress : 0;
    struct checksum_counters counters = pipeline->first_checksum;
    if (!begin && counters.ip) {
        stage_choose(call, begin++);
        if (checksum_run_with(call, counters) && tile_finds_decided(call->packet, call->tile))
            return true;
    }
    if (begin + 1 != end || !plain_egress)
        return begin < end && run_any_stages(*call, begin, end);
    if (tile_is_leader(call->tile))
        forward_plainly(call->packet, end, plain_egress - 1);
    return true;
}

// The same for the ordered section, where the filters are inline.
DEVICE bool run_filters(struct stage_call *call) {
    const struct pipeline *pipeline = pipeline_of(call);
    ROLLED
    for (u32 i = pipeline->ordered_begin; i < pipeline->ordered_end; i++) {
        stage_choose(call, i);
        if (pipeline->content_filters >> i & 1)
            content_filter_run(call);
        else if (pipeline->flow_stages >> i & 1)
            stream_filters_run(call);
        else
            return run_any_stages(*call, i, pipeline->ordered_end);
        if (call->packet->outcome.verdict)
            return true;
    }
    return false;
}

DEVICE u32 source_hash(const u64 *secret, u64 address) {
    return (address ^ secret[0]) * 0x9e3779b97f4a7c15 >> (64 - SOURCE_BITS);
}

// Gives the task of any packet its source, and its connection if it has one.
DEVICE_CALL void task_identify(struct stage_call call, SHARED(struct flow_task) task) {
    const struct packet *packet = call.packet;
    const struct headers *headers = &packet->headers;
    const u64 *secret = call.context->engine_state->flows.secret;
    bool is_filtered =
        headers->flags & HAS_ADDRESSES && !headers->defect && pipeline_of(&call)->flow_stages;
    task->id = 0;
    task->has_key = headers->flags & HAS_TCP_FLAGS && !headers->defect;
    if (!task->has_key && !is_filtered)
        return;
    // For IPv6 only the /64 counts, since one site has all of it.
    struct flow_end source = flow_end_of(packet, src_address_offset(headers), 0);
    task->source = source_hash(secret, headers->ip_version == 6 ? source.high : source.low);
    if (is_filtered && !packet_is_segment(packet))
        datagram_open(call, task);
    else
        task->id = connection_id_of(secret, packet);
    if (task->has_key)
        flow_prefetch_bucket(&call.context->engine_state->flows, task->id);
}

// Prepares a packet for the ordered section. One thread calls it.
DEVICE void task_begin(const struct stage_call *call, struct flow_task *task) {
    enum { USUAL_TCP = IS_USUAL | HAS_TCP_FLAGS };
    const struct flow_table *table = &call->context->engine_state->flows;
    const struct packet *packet = call->packet;
    task->waits = true;
    task->found_rules = task->found_parts = task->head_bytes = 0;
    task->now_s = packet_seconds(packet);
    if ((packet->headers.flags & USUAL_TCP) == USUAL_TCP) {
        task->has_key = true;
        task->source = source_hash(table->secret, frame_u32(packet->data, USUAL_SRC_OFFSET));
        task->id = connection_id_of_usual(table->secret, packet);
        flow_prefetch_bucket(table, task->id);
    } else {
        task_identify(*call, task);
    }
}

// `steady_ns` is the time for a packet that does not come from a capture. One thread calls it.
DEVICE void process_begin(struct packet *packet, struct flow_task *task, u64 steady_ns) {
    task->waits = task->is_datagram = task->has_initial = task->content_is_clear =
        task->is_searched = false;
    packet->steady_ns = packet->steady_ns ? packet->steady_ns : steady_ns;
}

DEVICE void process_before_ordered(const struct stage_context *context, struct packet *packet,
                                   struct flow_task *task, struct tile tile, u64 steady_ns) {
    struct stage_call call = {.context = context, .packet = packet, .tile = tile};
    if (tile_is_leader(tile)) {
        process_begin(packet, task, steady_ns);
        if (!packet->outcome.verdict) // a queue may have dropped it
            classify(context->program, packet);
    }
    if (!tile_finds_decided(packet, tile) &&
        !run_stages(&call, 0, pipeline_of(&call)->ordered_begin) && tile_is_leader(tile))
        task_begin(&call, task);
}

// Only a whole segment adds a flow, and only in a pipeline with a filter.
DEVICE_CALL u32 process_add_flow(SHARED(const struct stage_context) context,
                                 SHARED(const struct packet) packet,
                                 SHARED(const struct flow_task) task, SHARED(struct flow) flow) {
    const struct flow_table *table = &context->engine_state->flows;
    u32 flags = packet->headers.tcp_flags;
    bool carries = packet_segment(packet).text.length;
    if (!(carries || flags & (TCP_SYN | TCP_FIN)) || !packet_is_segment(packet) ||
        !context->program->pipelines[packet->pipeline].flow_stages)
        return FLOW_ABSENT;
    struct pool_user user = pool_user_of(table, task);
    enum first_packet other = carries ? FIRST_IS_PAYLOAD : FIRST_IS_FIN;
    return flow_add(table, &user, task->id, packet->port, flags & TCP_SYN ? FIRST_IS_SYN : other,
                    flow);
}

DEVICE u32 process_find_flow(const struct stage_context *context, const struct packet *packet,
                             const struct flow_task *task, struct flow_copy *copy) {
    const struct flow_table *table = &context->engine_state->flows;
    if (copy->locked && copy->flow.id == task->id && copy->flow.port == packet->port)
        return FLOW_FOUND;
    if (copy->locked)
        flow_give_up(table, copy);
    u32 result = flow_find(table, task->id, packet->port, &copy->flow);
    if (result == FLOW_ABSENT)
        result = process_add_flow(context, packet, task, &copy->flow);
    copy->locked = result == FLOW_FOUND;
    return result;
}

// Other stages between the filters work on the packet as it arrived. This prepares the packet for
// the stage `index`, where `filtered` holds the headers that the filters see meanwhile.
DEVICE_CALL void process_show_stage(struct stage_call call, u32 index, struct headers *filtered) {
    const struct partial_table *table = &datagram_tables_of(&call)->fragments;
    const struct pipeline *pipeline = pipeline_of(&call);
    struct packet *packet = call.packet;
    bool is_filter = index == pipeline->ordered_end || pipeline->flow_stages >> index & 1;
    if (is_filter == ((packet->headers.flags & IS_VIEW) != 0))
        return;
    if (is_filter) {
        packet->headers = *filtered;
        view_take_up(table, packet);
    } else {
        view_set_aside(table, packet);
        *filtered = packet->headers;
        packet_parse_any(packet);
    }
    if (packet->outcome.verdict != VERDICT_RESPOND) // whose reply is described in its place
        packet_read_seq(packet);
}

DEVICE_CALL void run_filters_on_view(struct stage_call call) {
    const struct pipeline *pipeline = pipeline_of(&call);
    struct headers filtered;
    bool decided = false;
    ROLLED
    for (u32 i = pipeline->ordered_begin; i < pipeline->ordered_end && !decided; i++) {
        decided = run_any_stages(call, i, i + 1);
        process_show_stage(call, decided ? pipeline->ordered_end : i + 1, &filtered);
    }
}

// Returns false, with nothing done, if another thread or worker has the flow. The caller must put
// the copy back before it waits for anything.
DEVICE bool process_ordered(const struct stage_context *context, struct packet *packet,
                            const struct flow_task *task, struct flow_copy *copy) {
    if (packet->headers.flags & IS_VIEW)
        view_take_up(&context->engine_state->flows.datagrams.fragments, packet);
    u32 search = task->has_key ? process_find_flow(context, packet, task, copy) : (u32)FLOW_ABSENT;
    if (search == FLOW_BUSY)
        return false;
    struct flow *flow = search == FLOW_FOUND ? &copy->flow : NULL;
    struct stage_call call = {
        .context = context, .packet = packet, .tile = tile_of_width(1), .flow = flow, .task = task};
    bool updates = flow && packet_is_segment(packet);
    u64 summary = updates && context->engine_state->flows.mirror.entries ? mirror_summary(flow) : 0;
    if (!flow || connection_admit(&call)) {
        struct stream_position before = {0};
        if (flow)
            before = stream_position_of(flow);
        if (packet->headers.flags & IS_VIEW)
            run_filters_on_view(call);
        else
            run_filters(&call);
        if (flow && (flow->block.action || flow->guard))
            connection_review(call, before);
        if (updates && !packet->outcome.verdict && packet_segment(packet).text.length)
            stages_note_passed(&call);
    }
    if (flow && (updates || flow->block.action))
        connection_leave(flow_call_of(&call), summary, context->program->flow_timeout_s);
    return true;
}

// Whether all that follows the ordered section is to choose the port.
DEVICE bool pipeline_ends_plainly(const struct pipeline *pipeline) {
    return (pipeline->ordered_end + 1 == pipeline->stages.count) & (pipeline->plain_egress != 0);
}

// A pipeline's last stage always decides.
DEVICE void process_after_ordered(const struct stage_context *context, struct packet *packet,
                                  struct tile tile) {
    struct stage_call call = {.context = context, .packet = packet, .tile = tile};
    if (tile_is_leader(tile) && packet->headers.flags & IS_VIEW)
        view_end(&context->engine_state->flows.datagrams.fragments, packet);
    if (!tile_finds_decided(packet, tile))
        run_stages(&call, pipeline_of(&call)->ordered_end, pipeline_of(&call)->stages.count);
}

// One thread calls it, once the packet has its verdict.
DEVICE void process_resets(const struct program *program, struct packet *packet) {
    if (!packet->resets || packet->pipeline == NO_PIPELINE)
        return;
    const struct pipeline *pipeline = &program->pipelines[packet->pipeline];
    u32 forward = pipeline->forward;
    packet->resets &= resets_possible(pipeline, packet);
    packet->egress = forward ? PROGRAM_AT(program, struct forward_options, forward)->port : 0;
}
