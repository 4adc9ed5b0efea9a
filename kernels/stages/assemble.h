// Places payloads in a ring of blocks, by their stream and position.
//
// Readers take one queue's packets in any order, so they only fill blocks that are open already. A
// packet that finds none waits for its worker's sender, which has the packets in the order of their
// arrival, and which alone moves the window, has the gaps filled and publishes.
#pragma once

#include "kernels/stages/assemble/steer.h"

// Every thread of a block calls these two.
DEVICE void assembly_lock(struct assembler self) {
    while (!block_any(thread_is_leader() && dev_try_lock(&self.assembly->lock, 0))) {
    }
}

DEVICE void assembly_unlock(struct assembler self) {
    if (thread_is_leader())
        dev_unlock(&self.assembly->lock, 0);
}

DEVICE bool keeps_to_order(const struct stage_context *context, struct assembler self) {
    return context->engine_state->repeatable || self.options->in_order;
}

DEVICE struct assembler assembler_for(const struct stage_context *context,
                                      const struct packet *packet) {
    struct table stages = context->program->pipelines[packet->pipeline].stages;
    return assembler_of(
        context,
        PROGRAM_AT(context->program, struct stage, stages.offset)[stages.count - 1].options);
}

// Every thread of a block calls it, and gets whether blocks may have opened.
DEVICE bool assemble_in_turn(const struct stage_context *context, struct packet *packet) {
    struct assembler self = assembler_for(context, packet);
    assembly_lock(self);
    bool found =
        steer(self, packet, context->scratch + packet->scratch, context->engine_state->repeatable);
    assembly_unlock(self);
    return found && !keeps_to_order(context, self);
}

DEVICE_CALL void assemble_packet(SHARED(const struct stage_context) context, u32 options,
                                 SHARED(struct packet) packet, struct tile tile) {
    struct assembler self = assembler_of(context, options);
    if (!keeps_to_order(context, self)) {
        place_if_open(self, packet, context->scratch + packet->scratch, tile);
    } else if (tile_is_leader(tile)) {
        packet->outcome.verdict = VERDICT_DROP;
        packet->outcome.reason = REASON_WAITS;
    }
#if WARP_LANES == 1
    // A thread that is a whole worker is in order already, and its packets share their scratch.
    if (context->engine_state->has_one_part && packet_waits(packet))
        assemble_in_turn(context, packet);
#endif
}

DEVICE void assemble_run(const struct stage_call *call) {
    if (tile_is_leader(call->tile))
        stage_decide_by_rule(call, VERDICT_DELIVER, REASON_NONE, 0, true);
    if (call->stage->enforce)
        assemble_packet(call->context, call->stage->options, call->packet, call->tile);
}

DEVICE bool assemble_may_retry(const struct stage_context *context, const struct packet *packet) {
    return packet_waits(packet) && !keeps_to_order(context, assembler_for(context, packet));
}

// Every lane of the tile calls it.
DEVICE void assemble_retry(const struct stage_context *context, struct packet *packet,
                           struct tile tile) {
    place_if_open(assembler_for(context, packet), packet, context->scratch + packet->scratch, tile);
}

// Every thread of a sender calls it, for a batch of records. Once a packet has opened blocks, all
// warps try the packets after it again.
DEVICE_CALL void assemble_waiting(SHARED(const struct stage_context) context,
                                  SHARED(struct packet) packets, u32 count) {
    struct tile tile = tile_of_width(WARP_LANES);
    for (u32 next = 0; next < count; next++) {
        if (!packet_waits(&packets[next]))
            continue;
        if (!assemble_in_turn(context, &packets[next]))
            continue;
        FOR_EACH_TILE (tile, i, count)
            if (i > next && assemble_may_retry(context, &packets[i]))
                assemble_retry(context, &packets[i], tile);
        block_sync();
    }
}

enum { CHORES_INTERVAL_NS = 100000, TIMEOUT_GRACE_NS = 500000 };

// After a pause of the whole GPU the packets that have waited on their ring get a moment to come.
DEVICE bool timeout_is_confirmed(struct assembler self, u64 now_ns) {
    struct assembly *assembly = self.assembly;
    if (!oldest_is_overdue(self, now_ns))
        assembly->overdue_ns = 0;
    else if (!assembly->overdue_ns)
        assembly->overdue_ns = now_ns;
    return assembly->overdue_ns && now_ns - assembly->overdue_ns >= TIMEOUT_GRACE_NS;
}

// Every thread calls it, and gets whether a block has closed. Where readers have gone on into spare
// blocks, the window follows once all packets that arrived before theirs have been placed.
DEVICE bool window_catch_up(struct assembler self, bool chores, u64 retired_ns) {
    struct assembly *assembly = self.assembly;
    bool is_due = chores && retired_ns > assembly->passed_ns;
    bool closed = false;
    for (; block_any(is_due && assembly->number < assembly->passed); closed = true)
        oldest_close(self);
    if (is_due) {
        u32 window = self.options->window;
        assembly->passed = assembly->number + max_u32(blocks_begun(self), window) - window;
        assembly->passed_ns = clock_steady_ns();
    }
    return closed;
}

// Every thread of a sender calls it after each step, and gets whether it may have counted anything.
// The sender has retired all packets that it got before the leader's `retired_ns`. The last worker
// to end closes the open blocks.
DEVICE_CALL bool assemble_upkeep(SHARED(const struct stage_context) context, u32 options,
                                 u64 retired_ns, bool ends) {
    struct assembler self = assembler_of(context, options);
    struct assembly *assembly = self.assembly;
    bool leads = thread_is_leader();
    u64 now_ns = clock_steady_ns();
    bool chores = leads && !context->engine_state->repeatable &&
                  now_ns - dev_load_u64(&assembly->chores_ns) >= CHORES_INTERVAL_NS;
    if (ends)
        assembly_lock(self);
    else if (!block_any(leads && (chores || oldest_is_full(self)) &&
                        dev_try_lock(&assembly->lock, 0)))
        return false;
    if (chores)
        dev_store_u64(&assembly->chores_ns, now_ns);
    bool closed = window_catch_up(self, chores, retired_ns);
    closed |= window_close_due(self, chores && timeout_is_confirmed(self, now_ns), now_ns);
    if (block_any(leads && ends && ++assembly->workers_ended == context->engine_state->workers))
        window_empty(self);
    else if (leads && assembly->started)
        window_open(self, 0);
    assembly_unlock(self);
    block_sync();
    return closed;
}
