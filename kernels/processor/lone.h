// A burst of one packet, which a whole warp takes from its arrival to its result.
//
// Its latency is mostly that of one warp's instructions, and a jump to code outside the instruction
// cache costs as much as fifty of them. So the usual case is one short function.
#pragma once

#include "kernels/processor/arrivals.h"

#if WARP_LANES > 1

// The start of the warp's area, as burst_in lays it out. The frame lies at its end.
struct lone_area {
    struct packet packet;
    struct flow_task task;
    struct piece_copies pieces;
    struct flow_copy copy;
    struct owned owned;
    u32 retired; // see struct progress
};

static_assert(offsetof(struct lone_area, task) == sizeof(struct packet), "as in burst_in");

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

// One lane calls it.
DEVICE_CALL void lone_run_general(SHARED(const struct stage_context) context, SHARED(u8) area) {
    struct lone_area *lone = (struct lone_area *)&DEREF(area);
    lone->owned =
        (struct owned){.context = context, .burst = burst_in(area, 1), .copies = &lone->copy};
    lone->task.next = NO_TASK;
    for (struct chain_rest rest = {0}; rest.next != NO_TASK;)
        rest = chain_run(&lone->owned, 0, rest);
}

// The stages after the ordered section. One lane calls it.
DEVICE_CALL void lone_run_rest(SHARED(const struct stage_context) context,
                               SHARED(struct packet) packet) {
    process_after_ordered(context, packet, tile_of_width(1));
}

// Once all earlier packets have been retired, this one needs no owner to keep its order. Nor can a
// later one overtake it, since every owner waits for its route. Every lane calls it. After the fast
// path the flow is still locked.
DEVICE void lone_run_ordered(const struct stage_context *context, struct lone_area *lone) {
    bool has_flow = lane_is_leader() && lone->task.has_key &&
                    flow_find_quickly(&DEREF(context->engine_state).flows, lone->task.id,
                                      lone->packet.port, &lone->copy.flow);
    if (has_flow)
        lone->copy.locked = true;
    warp_sync();
    u32 step = process_usual(context, &lone->packet, &lone->task, &lone->copy, has_flow, false);
    warp_sync();
    if (warp_ballot(step == USUAL_MAY_END)) {
        message_prefetch_tables(context->program, lone->packet.pipeline);
        if (process_message(context, &lone->packet, &lone->task, &lone->copy.flow, true))
            step = USUAL_DONE;
        warp_sync();
    }
    if (!lane_is_leader())
        return;
    if (step != USUAL_DONE)
        lone_run_general(context, (u8 *)lone);
    lone->task.waits = false;
    const struct pipeline *pipeline = &context->program->pipelines[lone->packet.pipeline];
    if (!pipeline_ends_plainly(pipeline) || lone->packet.headers.flags & IS_VIEW)
        lone_run_rest(context, &lone->packet);
    else if (!lone->packet.outcome.verdict)
        forward_plainly(&lone->packet, pipeline->stages.count, pipeline->plain_egress - 1);
}

// Every lane calls it. Returns false, with nothing done, if the packet is too long for this.
DEVICE_CALL bool lone_process(SHARED(struct processor) processor, struct burst_word run,
                              SHARED(u8) area) {
    const struct reorder *reorder = &processor->reorder;
    const struct stage_context *context = &processor->programs[run.parity].context;
    struct lone_area *lone = (struct lone_area *)(u8 *)area;
    struct arrival arrival = arrival_await(reorder, run.seqn);
    struct lone_frame frame = lone_start_loads(arrival);
    u32 room = (reorder->warp_bytes - sizeof *lone) / VEC16_BYTES;
    if (frame.vectors > min_u32(room, LONE_LOADS * WARP_LANES))
        return false;

    // All this is done while the frame is on its way.
    u64 progress = sys_load_u64_if(lane_is_leader(), &reorder->indices->progress);
    const struct program *program = context->program;
    u32 shares_work = program->searches | program->block_ring_count;
    u64 steady_ns = clock_steady_ns();
    struct vec16 *copy = (struct vec16 *)((u8 *)lone + reorder->warp_bytes) - frame.vectors;
    if (lane_is_leader()) {
        convoy_stay_away(&processor->convoy);
        arrival_begin(reorder, arrival, run.seqn, &lone->packet, &lone->task);
        lone->packet.data = (u8 *)copy + frame.skew;
        lone->retired = (u32)progress;
        lone->copy.locked = false;
    }
    lone_store_frame(&frame, copy);

    process_before_ordered(context, &lone->packet, &lone->task, warp_tile_of_width(WARP_LANES),
                           steady_ns);
    warp_sync();
    if (warp_ballot(lane_is_leader() && (shares_work | lone->task.is_datagram)))
        lone_share_work(processor, run.parity, area);
    bool is_oldest =
        warp_ballot(lane_is_leader() &&
                    lone->task.waits & (lone->retired % (1U << SEQN_BITS) == lone->task.seqn));
    if (is_oldest)
        lone_run_ordered(context, lone);
    // Such a packet's frame must first leave shared memory.
    bool is_left = lane_is_leader() && (lone->task.waits || packet_needs_record(&lone->packet));
    if (lane_is_leader() && !is_left)
        arrival_route(reorder, program, &lone->packet, &lone->task, run, NO_OWNER);
    if (lane_is_leader() && lone->copy.locked)
        process_unlock_usual(context, &lone->task, &lone->copy);
    warp_sync();
    if (warp_ballot(is_left))
        arrivals_hand_over(processor, run, burst_in(area, 1), WARP_LANES);
    return true;
}

#else

#define lone_process(processor, run, area) false

#endif
