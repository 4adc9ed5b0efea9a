// What a stage is given, and how it decides.
//
// A stage is a function `NAME_run(const struct stage_call *)` that every thread of the packet's
// tile enters. All of them may read the packet; only the leader may change it, count or decide, and
// only after a tile_sync if the others have been reading.
#pragma once

#include "kernels/abi/engine_state.h"
#include "kernels/abi/filter.h"
#include "kernels/flow/tcp.h"
#include "kernels/observe/notes.h"

struct stage_context {
    GLOBAL(const struct program) program;
    GLOBAL(u64) counters;
    u8 *scratch;
    SHARED(const struct engine_state) engine_state;
    struct note_arenas notes;
};

// A GPU may run a packet's ordered section before the connection's earlier packets are through, on
// a guess at the flow's state; see processor/runs.h. The stages then change only the packet and a
// copy of the flow, and what they count waits here until the guess has proved right.
enum { SPECULATION_COUNTS = 7, COUNTS_PAYLOAD = 1 << 30 };

struct speculation {
    SHARED(const struct packet) previous; // the connection's last with payload; NULL if none
    u32 counters[SPECULATION_COUNTS];     // each rises by 1, or with COUNTS_PAYLOAD by that length
    u32 count;
    bool starts_message;
    bool failed;
};

struct stage_call {
    SHARED(const struct stage_context) context;
    GLOBAL(const struct stage) stage;
    u32 number; // the stage's position in its pipeline, from 1
    SHARED(struct packet) packet;
    struct tile tile;
    // These are set only in the ordered section; see processor/process.h. Not every packet has a
    // flow.
    SHARED(struct flow) flow;
    SHARED(const struct flow_task) task;
    SHARED(struct speculation) speculation;
};

#define STAGE_OPTIONS(call, type) PROGRAM_AT((call)->context->program, type, (call)->stage->options)

DEVICE bool stage_speculates(const struct stage_call *call) {
    return WARP_LANES > 1 && call->speculation;
}

DEVICE_CALL void speculation_count(SHARED(struct speculation) speculation, u32 counter) {
    if (speculation->count < SPECULATION_COUNTS)
        speculation->counters[speculation->count++] = counter;
    else
        speculation->failed = true;
}

DEVICE void stage_count(const struct stage_call *call, u32 counter) {
    if (stage_speculates(call))
        speculation_count(call->speculation, counter);
    else
        counter_add(&call->context->counters[counter], 1);
}

// The same, but quicker where the tile is a whole warp, which has no other counts to pool.
DEVICE void stage_count_in_tile(const struct stage_call *call, u32 counter) {
    if (WARP_LANES > 1 && call->tile.width == WARP_LANES)
        counter_add_alone(&call->context->counters[counter], 1);
    else
        stage_count(call, counter);
}

DEVICE void stage_count_payload(const struct stage_call *call, u32 counter) {
    if (stage_speculates(call))
        speculation_count(call->speculation, counter | COUNTS_PAYLOAD);
    else
        counter_add(&call->context->counters[counter], packet_payload(call->packet).length);
}

// Scratch memory as long as the packet, private to this packet, and valid until the stage returns.
DEVICE u8 *stage_scratch(const struct stage_call *call) {
    return call->context->scratch + call->packet->scratch;
}

DEVICE const struct pipeline *pipeline_of(const struct stage_call *call) {
    return &call->context->program->pipelines[call->packet->pipeline];
}

DEVICE struct flow_call flow_call_of(const struct stage_call *call) {
    return (struct flow_call){.table = &call->context->engine_state->flows,
                              .flow = call->flow,
                              .packet = call->packet,
                              .task = call->task};
}

DEVICE struct flow_extension *stage_flow_extension(const struct stage_call *call) {
    return flow_extension(&call->context->engine_state->flows, call->flow);
}

// Gives the packet its verdict, or in a dry run records the verdict that it would have had. `rule`
// counts from 1, and 0 is none.
DEVICE void stage_decide_by_rule(const struct stage_call *call, enum verdict verdict,
                                 enum reason reason, u32 rule, bool rule_enforced) {
    struct outcome outcome = {
        .verdict = (u8)verdict, .reason = (u8)reason, .stage = (u8)call->number, .rule = (u16)rule};
    if (call->stage->enforce && rule_enforced) {
        call->packet->outcome = outcome;
    } else if (!call->packet->would.verdict) {
        call->packet->would = outcome;
        stage_count(call, call->stage->would_counter);
    }
}

DEVICE void stage_drop(const struct stage_call *call, enum reason reason) {
    stage_decide_by_rule(call, VERDICT_DROP, reason, 0, true);
}
