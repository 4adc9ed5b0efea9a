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

DEVICE void classify(const struct program *program, struct packet *packet) {
    packet_parse(packet);
    packet->pipeline = choose_pipeline(program, packet);
    if (packet->pipeline == NO_PIPELINE)
        packet->outcome.verdict = VERDICT_UNMATCHED;
    else if (packet->headers.defect && !program->pipelines[packet->pipeline].pass_malformed)
        packet_drop(packet, (enum reason)packet->headers.defect);
}

// Every thread of the tile calls it, and gets the same answer.
DEVICE bool tile_finds_decided(const struct packet *packet, struct tile tile) {
    tile_sync(tile);
    bool decided = packet->outcome.verdict;
    tile_sync(tile); // all have read the verdict before the leader may set it
    return decided;
}

// Runs the stages [begin, end), and returns whether the packet is decided.
DEVICE bool run_stages(struct stage_call *call, u32 begin, u32 end) {
    const struct stage *stages =
        PROGRAM_AT(call->context->program, struct stage, pipeline_of(call)->stages.offset);
    for (u32 i = begin; i < end; i++) {
        call->stage = stages + i;
        call->number = i + 1;
        stage_run(call);
        if (tile_finds_decided(call->packet, call->tile))
            return true;
    }
    return false;
}

// For IPv6 only the /64 counts, since one site has all of it.
DEVICE u32 source_hash(const u64 *secret, const struct packet *packet) {
    struct flow_end source = flow_end_of(packet, src_address_offset(&packet->headers), 0);
    u64 address = packet->headers.ip_version == 6 ? source.high : source.low;
    return (address ^ secret[0]) * 0x9e3779b97f4a7c15 >> (64 - SOURCE_BITS);
}

// `steady_ns` is the time for a packet that does not come from a capture.
DEVICE void process_before_ordered(const struct stage_context *context, struct packet *packet,
                                   struct flow_task *task, struct tile tile, u64 steady_ns) {
    struct stage_call call = {.context = context, .packet = packet, .tile = tile};
    if (tile_is_leader(tile)) {
        task->waits = task->is_datagram = task->has_initial = task->content_is_clear = false;
        packet->steady_ns = packet->steady_ns ? packet->steady_ns : steady_ns;
        if (!packet->outcome.verdict) // a queue may have dropped it
            classify(context->program, packet);
    }
    if (tile_finds_decided(packet, tile) || run_stages(&call, 0, pipeline_of(&call)->ordered_begin))
        return;
    if (tile_is_leader(tile)) {
        task->waits = true;
        task->found_rules = task->found_parts = task->head_bytes = 0;
        task->has_key = packet->headers.flags & HAS_TCP_FLAGS && !packet->headers.defect;
        task->now_s = packet_seconds(packet);
        task->id = 0;
        bool is_plain = packet_is_segment(packet);
        bool is_filtered = packet->headers.flags & HAS_ADDRESSES && !packet->headers.defect &&
                           pipeline_of(&call)->flow_stages;
        if (!task->has_key && !is_filtered)
            return;
        const struct flow_table *table = &context->engine_state->flows;
        task->source = source_hash(table->secret, packet);
        if (!is_plain && is_filtered) {
            datagram_open(call, task);
            return;
        }
        task->id = connection_id_of(table->secret, packet);
        flow_prefetch_bucket(table, task->id);
    }
}

// Only a whole segment adds a flow, and only in a pipeline with a filter.
DEVICE u32 process_find_flow(const struct stage_context *context, const struct packet *packet,
                             const struct flow_task *task, struct flow_copy *copy) {
    const struct flow_table *table = &context->engine_state->flows;
    if (copy->locked && copy->flow.id == task->id && copy->flow.port == packet->port)
        return FLOW_FOUND;
    flow_put_back(table, copy);
    u32 result = flow_find(table, task->id, packet->port, &copy->flow);
    u32 flags = packet->headers.tcp_flags;
    bool carries = packet_segment(packet).text.length;
    if (result == FLOW_ABSENT && (carries || flags & (TCP_SYN | TCP_FIN)) &&
        packet_is_segment(packet) && context->program->pipelines[packet->pipeline].flow_stages) {
        struct pool_user user = pool_user_of(table, task);
        enum first_packet other = carries ? FIRST_IS_PAYLOAD : FIRST_IS_FIN;
        result = flow_add(table, &user, task->id, packet->port,
                          flags & TCP_SYN ? FIRST_IS_SYN : other, &copy->flow);
    }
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

DEVICE void run_ordered_stages(struct stage_call *call) {
    const struct pipeline *pipeline = pipeline_of(call);
    bool is_view = call->packet->headers.flags & IS_VIEW;
    struct headers filtered;
    bool decided = false;
    ROLLED
    for (u32 begin = pipeline->ordered_begin; begin < pipeline->ordered_end && !decided;) {
        u32 end = is_view ? begin + 1 : pipeline->ordered_end;
        decided = run_stages(call, begin, end);
        if (is_view)
            process_show_stage(*call, decided ? pipeline->ordered_end : end, &filtered);
        begin = end;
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
        run_ordered_stages(&call);
        if (flow)
            connection_review(&call, before);
        if (updates && !packet->outcome.verdict && packet_segment(packet).text.length)
            stages_note_passed(&call);
    }
    if (flow && (updates || flow->block.action))
        connection_leave(flow_call_of(&call), summary, context->program->flow_timeout_s);
    return true;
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
