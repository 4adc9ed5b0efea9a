// Takes a burst's packets through process.h.
#pragma once

#include "kernels/processor/ordering.h"
#include "kernels/processor/sequencer.h"

#if WARP_LANES > 1

// A warp does what process_before_ordered does in three functions, of which most packets need only
// the two that call nothing large. Whatever lives across a large call is spilled for its whole
// life, and with a burst's frames passing through L1, each load from the stack misses it.

// A burst has no more packets than the warp has lanes. The packet is NULL in a tile without one.
DEVICE struct stage_call burst_own_call(const struct stage_context *context, struct burst burst) {
    struct tile tile = warp_tile_of_width(tile_width_for(burst.count, WARP_LANES));
    return (struct stage_call){
        .context = context,
        .packet = tile.index < burst.count ? &DEREF(burst.packets) + tile.index : NULL,
        .tile = tile};
}

enum { NO_STAGE_LEFT = MAX_STAGES };

// Takes a usual packet through a good checksum and a plain `forward`. Returns the stage that is to
// run next before the ordered section, or NO_STAGE_LEFT.
DEVICE_CALL u32 burst_run_usual(SHARED(const struct stage_context) context, struct burst burst,
                                u64 steady_ns) {
    struct stage_call call = burst_own_call(&DEREF(context), burst);
    if (!call.packet)
        return NO_STAGE_LEFT;
    struct packet *packet = &DEREF(call.packet);
    bool is_dropped = packet->outcome.verdict; // by its queue
    if (tile_is_leader(call.tile))
        process_begin(packet, &DEREF(burst.tasks) + call.tile.index, steady_ns);
    if (tile_is_leader(call.tile) && !is_dropped)
        classify_usual(context->program, packet);
    tile_sync(call.tile);
    if (packet->pipeline == NO_PIPELINE)
        return is_dropped ? (u32)NO_STAGE_LEFT : 0;
    const struct pipeline *pipeline = pipeline_of(&call);
    struct checksum_counters counters = pipeline->first_checksum;
    u32 next = counters.ip && checksums_of_usual_are_good(packet, call.tile);
    u32 end = pipeline->ordered_begin;
    bool forwards =
        (next + 1 == end) & (end == pipeline->stages.count) & (pipeline->plain_egress != 0);
    if (next && tile_is_leader(call.tile))
        checksum_note(&call, counters, CHECKSUM_GOOD, CHECKSUM_GOOD);
    if (forwards && tile_is_leader(call.tile))
        forward_plainly(packet, end, pipeline->plain_egress - 1);
    return next == end || forwards ? (u32)NO_STAGE_LEFT : next;
}

DEVICE_CALL void burst_run_others(SHARED(const struct stage_context) context, struct burst burst,
                                  u32 next) {
    struct stage_call call = burst_own_call(&DEREF(context), burst);
    if (next == NO_STAGE_LEFT)
        return;
    if (tile_is_leader(call.tile) && call.packet->pipeline == NO_PIPELINE)
        classify_any(context->program, call.packet);
    if (!tile_finds_decided(call.packet, call.tile))
        run_stages(&call, next, pipeline_of(&call)->ordered_begin);
}

DEVICE_CALL void burst_begin_tasks(SHARED(const struct stage_context) context, struct burst burst) {
    u32 own = lane_index();
    struct stage_call call = {
        .context = context, .packet = &DEREF(burst.packets) + own, .tile = tile_of_width(1)};
    if (own < burst.count && !call.packet->outcome.verdict)
        task_begin(&call, &DEREF(burst.tasks) + own);
}

// Every lane of a warp calls it.
DEVICE void burst_before_ordered(const struct stage_context *context, struct burst burst,
                                 u64 steady_ns) {
    u32 next = burst_run_usual(context, burst, steady_ns);
    warp_sync();
    if (warp_ballot(next != NO_STAGE_LEFT))
        burst_run_others(context, burst, next);
    warp_sync();
    if (context->program->needs_flows)
        burst_begin_tasks(context, burst);
    warp_sync();
}

#else

// A CPU works on a frame in its buffer, of which only the first cache line has been fetched.
DEVICE void packet_prefetch_rest(const struct packet *packet) {
    enum { LINE_BYTES = 64, MOST_BYTES = 1536 };
    for (u32 at = LINE_BYTES; at < min_u32(packet->length, MOST_BYTES); at += LINE_BYTES)
        dev_prefetch(packet->data + at);
}

DEVICE void burst_before_ordered(const struct stage_context *context, struct burst burst,
                                 u64 steady_ns) {
    for (u32 i = 0; i < burst.count; i++) {
        if (i + 1 < burst.count && context->program->sums_payloads)
            packet_prefetch_rest(&burst.packets[i + 1]);
        process_before_ordered(context, &burst.packets[i], &burst.tasks[i], tile_of_width(1),
                               steady_ns);
    }
}

// A bypass runs only the last stage, which says where the packet goes.
DEVICE void process_in_failure(const struct stage_context *context, struct packet *packet) {
    struct stage_call call = {.context = context, .packet = packet, .tile = tile_of_width(1)};
    if (packet->outcome.verdict)
        return;
    classify(context->program, packet);
    if (packet->pipeline == NO_PIPELINE)
        return;
    packet_drop(packet, REASON_ENGINE_FAILED);
    if (context->engine_state->mode == MODE_BYPASS) {
        packet->outcome = (struct outcome){0};
        run_any_stages(call, pipeline_of(&call)->stages.count - 1,
                       pipeline_of(&call)->stages.count);
    }
}

// All of the stages, for a CPU thread that is a whole worker.
DEVICE void burst_process(const struct stage_context *context, struct burst burst) {
    if (context->engine_state->mode != MODE_NORMAL) {
        for (u32 i = 0; i < burst.count; i++)
            process_in_failure(context, &burst.packets[i]);
        return;
    }
    burst_before_ordered(context, burst, clock_steady_ns());
    stages_prepare_burst(context, (struct suffix_filter){0}, burst);
    if (context->program->needs_flows && burst_has_datagrams(burst))
        datagrams_judge_burst(context, burst);
    if (context->program->rdma_ring)
        sequencer_run_in_order(context, burst);
    if (context->program->needs_flows)
        burst_ordered(context, burst);
    for (u32 i = 0; i < burst.count; i++) {
        process_after_ordered(context, &burst.packets[i], tile_of_width(1));
        process_resets(context->program, &burst.packets[i]);
    }
}

#endif
