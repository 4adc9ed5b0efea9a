// The order in which an engine takes a batch's packets through process.h.
#pragma once

#include "kernels/tx/batch.h"
#include "kernels/worker/process.h"

#ifdef __CUDACC__

// The threads take the pieces in turn, whichever payloads they lie in. An odd number of stretches
// spreads neighbours over the banks of shared memory.
DEVICE void batch_presearch(const struct program *program, struct batch *batch, u32 count) {
    enum { PIECE_BYTES = 5 * STRETCH_BYTES };
    u32 own = thread_index();
    u32 bytes = own < count
                    ? process_bytes_to_search(program, &batch->packets[own], &batch->turns[own])
                    : 0;
    batch->sums[own] = (bytes + PIECE_BYTES - 1) / PIECE_BYTES;
    u32 total = block_prefix_sum(batch->sums, count);
    FOR_EACH_THREAD(piece, total) {
        u32 i = 0;
        for (u32 step = BATCH_SIZE / 2; step; step /= 2)
            i += i + step < count && batch->sums[i + step] <= piece ? step : 0;
        u32 at = (piece - batch->sums[i]) * PIECE_BYTES;
        content_presearch(program, &batch->packets[i], at, at + PIECE_BYTES, &batch->turns[i]);
    }
}

// Takes the packet's flow if it is free, and guesses from that.
DEVICE u32 batch_guess_effort(const struct stage_context *context, struct batch *batch, u32 i) {
    const struct flow_table *table = &context->engine_state->flows;
    const struct turn *turn = &batch->turns[i];
    struct flow_copy *copy = batch->flow_copies + i;
    copy->locked = false;
    if (!turn->has_key || process_find_flow(context, &batch->packets[i], turn, copy) != FLOW_FOUND)
        return EFFORT_LIGHT;
    struct lessee lessee = lessee_of(table, turn);
    if (copy->flow.held.lease.word)
        held_prefetch(&lessee, &copy->flow.held);
    return stream_effort(&copy->flow, packet_segment(&batch->packets[i]));
}

// One thread takes all the turns of a connection. `own` is a packet that waits, or NO_TURN.
DEVICE void batch_take_turns(const struct stage_context *context, struct batch *batch, u32 own) {
    u32 first = turns_link(batch->turns, own) ? own : (u32)NO_TURN;
    first = turns_deal(first, first != NO_TURN ? batch_guess_effort(context, batch, first) : 0);
    u32 i = first;
    do {
        while (i != NO_TURN && process_in_turn(context, &batch->packets[i], &batch->turns[i],
                                               batch->flow_copies + first))
            i = batch->turns[i].next;
        if (first != NO_TURN)
            flow_put_back(&context->engine_state->flows, batch->flow_copies + first);
    } while (block_any(i != NO_TURN));
}

// Every thread calls it.
DEVICE void process_batch(const struct stage_context *context, struct batch *batch, u32 count) {
    struct tile tile = tile_for_each_of(count);
    u32 own = tile.index;
    if (own < count)
        process_before_turn(context, &batch->packets[own], &batch->turns[own], tile,
                            clock_steady_ns());
    bool waits = own < count && tile_is_leader(tile) && batch->turns[own].waits;
    if (block_any(waits)) {
        if (context->program->searches)
            batch_presearch(context->program, batch, count);
        batch_take_turns(context, batch, waits ? own : (u32)NO_TURN);
    }
    if (own < count)
        process_after_turn(context, &batch->packets[own], tile);
    block_sync();
}

#else

// A bypass runs only the last stage, which says where the packet goes.
DEVICE void process_in_failure(const struct stage_context *context, struct packet *packet) {
    struct stage_call call = {context, NULL, 0, packet, tile_of_width(1), NULL, NULL};
    if (packet->outcome.verdict)
        return;
    classify(context->program, packet);
    if (packet->pipeline == NO_PIPELINE)
        return;
    packet_drop(packet, REASON_ENGINE_FAILED);
    if (context->engine_state->mode == MODE_BYPASS) {
        packet->outcome = (struct outcome){0};
        run_stages(&call, pipeline_of(&call)->stages.count - 1, pipeline_of(&call)->stages.count);
    }
}

// The buckets and the flows are fetched while other packets are worked on.
DEVICE_CALL void batch_take_turns(const struct stage_context *context, struct batch *batch,
                                  u32 count) {
    const struct flow_table *table = &context->engine_state->flows;
    for (u32 i = 0; i < count; i++) {
        struct turn *turn = &batch->turns[i];
        if (turn->waits && turn->has_key)
            flow_prefetch(table, turn->key.id);
        u32 bytes = process_bytes_to_search(context->program, &batch->packets[i], turn);
        if (bytes)
            content_presearch(context->program, &batch->packets[i], 0, bytes, turn);
    }
    struct flow_copy copy;
    copy.locked = false;
    for (u32 i = 0; i < count; i++)
        while (batch->turns[i].waits &&
               !process_in_turn(context, &batch->packets[i], &batch->turns[i], &copy))
            sched_yield();
    flow_put_back(table, &copy);
}

DEVICE void process_batch(const struct stage_context *context, struct batch *batch, u32 count) {
    struct tile tile = tile_of_width(1);
    if (context->engine_state->mode != MODE_NORMAL) {
        for (u32 i = 0; i < count; i++)
            process_in_failure(context, &batch->packets[i]);
        return;
    }
    u64 steady_ns = clock_steady_ns();
    for (u32 i = 0; i < count; i++)
        process_before_turn(context, &batch->packets[i], &batch->turns[i], tile, steady_ns);
    if (context->program->needs_flows)
        batch_take_turns(context, batch, count);

    for (u32 i = 0; i < count; i++)
        process_after_turn(context, &batch->packets[i], tile);
}

#endif
