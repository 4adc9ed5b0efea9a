// The flow table dies with the GPU. So a flow that is blocked, or in mid-head, leaves a mark at its
// place in host memory, from which the CPU engine's table starts.
#pragma once

#include "kernels/stages/stage.h"

// A mark is a granule: the flow's ID, and then its state, with the port and a detail above it.
enum mark_state { MARK_NONE, MARK_IN_HEAD, MARK_DROPS, MARK_RESETS };

DEVICE u32 mark_state_of(const struct flow *flow) {
    if (flow->block.action)
        return flow->block.action == ACTION_RESET ? MARK_RESETS : MARK_DROPS;
    bool in_head = flow->stream.mode == STREAM_MESSAGES && flow_is_in_mid_message(flow);
    return in_head ? MARK_IN_HEAD : MARK_NONE;
}

// It reaches the host before the packet is sent, since a release fence lies between them.
DEVICE void mirror_update(const struct flow_table *table, struct flow *flow) {
    if (!table->marks)
        return;
    u32 state = mark_state_of(flow);
    if (state == flow->marked && state != MARK_IN_HEAD)
        return;
    u64 detail = state == MARK_IN_HEAD ? flow->stream.next : flow->block.cause;
    struct granule mark = {flow->id,
                           detail << 32 | flow->stream.kind << 16 | flow->port << 8 | state};
    outside_store_granule(&table->marks[flow->place], mark);
    flow->marked = state;
}

// Into an empty table of the same shape and secret, which nothing is using yet. The bytes of a head
// are lost, as if their buffer had been taken.
DEVICE void mirror_restore(const struct flow_table *table, u32 index, struct granule mark,
                           u32 until_s, u32 generation) {
    struct flow *flow = &table->flows[index].flow;
    struct connection_key key = {mark.low, 0};
    u32 state = mark.high & 0xff;
    u32 detail = mark.high >> 32;
    flow->place = index;
    flow->id = key.id;
    flow->port = mark.high >> 8;
    flow->established = true;
    flow->stream.generation = generation;
    flow->stream.kind = mark.high >> 16;
    if (state == MARK_IN_HEAD) {
        struct held lost = {{~0ULL, 0, POOL_SMALL}, detail, 1};
        flow->stream.mode = STREAM_MESSAGES;
        flow->stream.origin = flow->stream.next = detail;
        flow->held = lost;
    } else {
        flow->block.action = state == MARK_RESETS ? ACTION_RESET : ACTION_DROP;
        flow->block.cause = detail;
    }
    bucket_set_tag(&table->buckets[index / BUCKET_FLOWS], index % BUCKET_FLOWS, key);
    *flow_claim(table, flow) = claim_of(until_s, RANK_JUDGED);
}
