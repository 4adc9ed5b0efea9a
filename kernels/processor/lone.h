// A burst of one packet, which a whole warp takes from its arrival to its result.
//
// Its latency is mostly that of fetching instructions: a jump to code outside the instruction cache
// costs as much as seventy instructions in a row. So the usual case is one short function.
#pragma once

#include "kernels/processor/arrivals.h"

#if WARP_LANES > 1

// The start of the warp's area, as burst_in lays it out. The frame lies at its end.
struct lone_area {
    struct packet packet;
    struct flow_task task;
    struct flow_copy copy;
    struct owned owned;
    u32 retired; // see struct progress
};

enum { LONE_LOADS = 3 };

// A frame whose loads are under way.
struct lone_frame {
    struct vec16 loaded[LONE_LOADS];
    u32 skew, vectors;
};

DEVICE struct lone_frame lone_start_loads(struct arrival arrival) {
    struct lone_frame frame = {.skew = (u32)(arrival.buffer % VEC16_BYTES)};
    const struct vec16 *buffer = (const struct vec16 *)((u64)arrival.buffer - frame.skew);
    frame.vectors = staging_vectors(frame.skew, arrival.length);
    UNROLLED
    for (u32 load = 0, i = lane_index(); load < LONE_LOADS; load++, i += WARP_LANES)
        frame.loaded[load] = sys_load_vec16_if(i < frame.vectors, buffer + i);
    return frame;
}

DEVICE void lone_store_frame(const struct lone_frame *frame, struct vec16 *copy) {
    UNROLLED
    for (u32 load = 0, i = lane_index(); load < LONE_LOADS; load++, i += WARP_LANES)
        if (i < frame->vectors)
            copy[i] = frame->loaded[load];
    warp_sync();
}

DEVICE_CALL void lone_share_work(SHARED(struct processor) processor, u32 parity, SHARED(u8) area) {
    arrivals_share_work(processor, parity, burst_in(area, 1));
    warp_sync();
}

// Once all earlier packets have been retired, this one needs no owner to keep its order. Nor can a
// later one overtake it, since every owner waits for its route. One lane calls it.
DEVICE_CALL void lone_run_ordered(SHARED(const struct stage_context) context, SHARED(u8) area) {
    struct lone_area *lone = (struct lone_area *)(u8 *)area;
    lone->owned =
        (struct owned){.context = context, .burst = burst_in(area, 1), .copies = &lone->copy};
    ordering_run_lone(&lone->owned);
    process_after_ordered(context, &lone->packet, tile_of_width(1));
}

// One lane calls it. Returns false if the frame must first leave shared memory.
DEVICE bool lone_finish(const struct reorder *reorder, const struct stage_context *context,
                        struct lone_area *lone, u32 parity) {
    if (lone->task.waits && lone->retired % (1U << SEQN_BITS) == lone->task.seqn)
        lone_run_ordered(context, (u8 *)lone);
    if (lone->task.waits || packet_needs_record(&lone->packet))
        return false;
    arrival_route(reorder, context->program, &lone->packet, &lone->task, parity);
    return true;
}

// Every lane calls it. Returns false, with nothing done, if the packet is too long for this.
DEVICE_CALL bool lone_process(SHARED(struct processor) processor, struct burst_word run,
                              SHARED(u8) area) {
    const struct reorder *reorder = &processor->reorder;
    const struct stage_context *context = &processor->programs[run.parity].context;
    struct lone_area *lone = (struct lone_area *)(u8 *)area;
    struct arrival arrival = arrival_await(reorder, run.seqn);
    struct lone_frame frame = lone_start_loads(arrival);
    if (frame.vectors > LONE_LOADS * WARP_LANES)
        return false;

    // All this is done while the frame is on its way.
    u64 progress = sys_load_u64_if(lane_is_leader(), &reorder->indices->progress);
    u64 steady_ns = clock_steady_ns();
    struct vec16 *copy = (struct vec16 *)((u8 *)lone + reorder->warp_bytes) - frame.vectors;
    if (lane_is_leader()) {
        convoy_stay_away(&processor->convoy);
        arrival_begin(reorder, arrival, run.seqn, &lone->packet, &lone->task);
        lone->packet.data = (u8 *)copy + frame.skew;
        lone->retired = (u32)progress;
    }
    lone_store_frame(&frame, copy);

    const struct program *program = context->program;
    process_before_ordered(context, &lone->packet, &lone->task, warp_tile_of_width(WARP_LANES),
                           steady_ns);
    warp_sync();
    if (warp_ballot(lane_is_leader() &&
                    (program->searches | program->block_ring_count | lone->task.is_datagram)))
        lone_share_work(processor, run.parity, area);
    bool is_left = lane_is_leader() && !lone_finish(reorder, context, lone, run.parity);
    warp_sync();
    if (warp_ballot(is_left))
        arrivals_hand_over(processor, run.parity, burst_in(area, 1), WARP_LANES);
    return true;
}

#else

#define lone_process(processor, run, area) false

#endif
