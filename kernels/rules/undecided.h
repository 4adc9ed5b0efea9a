// What a filter does with a packet that it cannot judge.
#pragma once

#include "kernels/rules/filter.h"

enum stake { STAKE_NONE, STAKE_DRY_RUN, STAKE_ENFORCED };

// Whether any payload at all could make the filter drop this connection. If none could, it loses
// nothing by not reading it.
DEVICE u32 filter_stake(const struct stage_call *call, bool asked_to_drop) {
    const struct filter *filter = filter_of(call);
    bool has_ports = call->packet->headers.flags & HAS_PORTS;
    u32 stake = STAKE_NONE;
    for (u32 i = 0; i < filter->rules.count; i++) {
        const struct rule *rule = filter_rule(call, i);
        bool drops = action_drops(rule->action);
        bool exempts = rule->action == ACTION_PASS && rule->enforce && !rule->reads_payload;
        if (!(drops || exempts) || !((drops && !has_ports) || rule_matches_packet(call, rule)))
            continue;
        if (exempts)
            return stake;
        if (rule->enforce)
            return STAKE_ENFORCED;
        stake = STAKE_DRY_RUN;
    }
    bool drops =
        action_drops(filter->default_action) || action_drops(filter->on_other) || asked_to_drop;
    return drops ? (u32)STAKE_ENFORCED : stake;
}

// `lasting` where the connection cannot be judged from here on; or else a retransmission may fare
// better.
DEVICE_CALL void filter_undecided(const struct stage_call *call, enum undecided_cause cause,
                                  bool lasting) {
    const struct filter *filter = filter_of(call);
    enum reason reason = reason_of_cause(cause);
    stage_count(call, filter->undecided_counter);
    stage_count(call, filter->cause_counters + cause);
    bool full = reason == REASON_TABLE_FULL;
    if (!action_drops(full ? filter->on_full : filter->on_undecided))
        return;
    u32 stake = filter_stake(call, full ? filter->sets_on_full : filter->sets_on_undecided);
    if (stake == STAKE_ENFORCED && lasting)
        filter_block(call, ACTION_DROP, reason, 0);
    else if (stake != STAKE_NONE)
        stage_decide_by_rule(call, VERDICT_DROP, reason, 0, stake == STAKE_ENFORCED);
}

// Turns the call to the next of the pipeline's stages in `*bits`, unless the packet is decided.
DEVICE bool filters_next(struct stage_call *call, u32 *bits) {
    if (!*bits || call->packet->outcome.verdict)
        return false;
    u32 index = lowest_bit(*bits);
    *bits &= *bits - 1;
    call->stage =
        PROGRAM_AT(call->context->program, struct stage, pipeline_of(call)->stages.offset) + index;
    call->number = index + 1;
    return true;
}

DEVICE_CALL void filters_undecided(struct stage_call *call, u32 bits, enum undecided_cause cause,
                                   bool lasting) {
    while (filters_next(call, &bits))
        filter_undecided(call, cause, lasting);
}

// Why a buffer that the flow needs is gone.
DEVICE enum undecided_cause cause_of_lost_buffer(const struct stage_call *call) {
    u16 silent_s = call->task->now_s - call->flow->seen_s;
    return silent_s >= BUFFER_IDLE_SECONDS && silent_s < 0xff00 ? CAUSE_BUFFER_EXPIRED
                                                                : CAUSE_BUFFER_EVICTED;
}

// The first fragment decides on a TCP segment, which no receiver puts together without it. The
// others have no ports, and matter only if they could overwrite its header.
DEVICE bool packet_is_tcp_fragment(const struct packet *packet) {
    return packet->headers.protocol == PROTOCOL_TCP &&
           packet->headers.flags & (IS_FIRST_FRAGMENT | STARTS_AT_BYTE_8);
}
