// Takes a burst's packets through process.h.
#pragma once

#include "kernels/processor/ordering.h"
#include "kernels/processor/sequencer.h"

// A CPU works on a frame in its buffer, of which only the first cache line has been fetched.
DEVICE void packet_prefetch_rest(const struct packet *packet) {
    enum { LINE_BYTES = 64, MOST_BYTES = 1536 };
    for (u32 at = LINE_BYTES; at < min_u32(packet->length, MOST_BYTES); at += LINE_BYTES)
        dev_prefetch(packet->data + at);
}

// Every lane of a warp calls it.
DEVICE void burst_before_ordered(const struct stage_context *context, struct burst burst,
                                 u64 steady_ns) {
    struct tile tile = warp_tile_of_width(tile_width_for(burst.count, WARP_LANES));
    FOR_EACH_TILE (tile, i, burst.count) {
        if (WARP_LANES == 1 && i + 1 < burst.count && context->program->sums_payloads)
            packet_prefetch_rest(&burst.packets[i + 1]);
        process_before_ordered(context, &burst.packets[i], &burst.tasks[i], tile, steady_ns);
    }
    warp_sync();
}

#if WARP_LANES == 1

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
    stages_prepare_burst(context, (struct suffix_filter){0}, burst, false);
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
