// What a filter does with a packet that it cannot inspect.
#pragma once

#include "kernels/observe/details.h"
#include "kernels/rules/filter.h"

enum drop_risk { RISK_NONE, RISK_DRY_RUN, RISK_ENFORCED };

// Whether any payload at all could make the filter drop this connection. If none could, the filter
// loses nothing by passing the connection uninspected.
DEVICE u32 filter_drop_risk(const struct stage_call *call, bool asked_to_drop) {
    const struct filter *filter = filter_of(call);
    bool has_ports = call->packet->headers.flags & HAS_PORTS;
    u32 risk = RISK_NONE;
    for (u32 i = 0; i < filter->rules.count; i++) {
        const struct rule *rule = filter_rule(call, i);
        bool drops = action_drops(rule->action);
        bool exempts = rule->action == ACTION_PASS && rule->enforce && !rule->reads_payload;
        if (!(drops || exempts) || !((drops && !has_ports) || rule_matches_packet(call, rule)))
            continue;
        if (exempts)
            return risk;
        if (rule->enforce)
            return RISK_ENFORCED;
        risk = RISK_DRY_RUN;
    }
    bool drops =
        action_drops(filter->default_action) || action_drops(filter->on_other) || asked_to_drop;
    return drops ? (u32)RISK_ENFORCED : risk;
}

// `permanent` means that the rest of the connection cannot be inspected either. Otherwise only the
// packet is dropped, since its retransmission may fare better.
DEVICE_CALL void filter_undecided(const struct stage_call *call, enum undecided_cause cause,
                                  bool permanent) {
    const struct filter *filter = filter_of(call);
    enum reason reason = reason_of_cause(cause);
    stage_count(call, filter->undecided_counter);
    stage_count(call, filter->cause_counters + cause);
    bool full = reason == REASON_TABLE_FULL;
    if (!action_drops(full ? filter->on_full : filter->on_undecided))
        return;
    u32 risk = filter_drop_risk(call, full ? filter->sets_on_full : filter->sets_on_undecided);
    if (risk != RISK_NONE && call->packet->watched & WATCH_NOTES)
        note_cause(&call->context->notes, call->packet, call->number, reason, CAUSES_UNDECIDED,
                   cause);
    if (risk == RISK_ENFORCED && permanent)
        filter_block(call, ACTION_DROP, reason, 0);
    else if (risk != RISK_NONE)
        stage_decide_by_rule(call, VERDICT_DROP, reason, 0, risk == RISK_ENFORCED);
}

// Advances the call to the next of the pipeline's stages in `*bits`, unless the packet is decided.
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
                                   bool permanent) {
    while (filters_next(call, &bits))
        filter_undecided(call, cause, permanent);
}

// Why a buffer that the flow needs is gone.
DEVICE enum undecided_cause cause_of_lost_buffer(const struct stage_call *call) {
    u16 silent_s = call->task->now_s - call->flow->seen_s;
    return silent_s >= BUFFER_IDLE_SECONDS && silent_s < 0xff00 ? CAUSE_BUFFER_EXPIRED
                                                                : CAUSE_BUFFER_EVICTED;
}

// No receiver reassembles a TCP segment without its first fragment, so that one decides. Later
// fragments have no ports, and matter only if they could overwrite the TCP header.
DEVICE bool packet_is_tcp_fragment(const struct packet *packet) {
    return packet->headers.protocol == PROTOCOL_TCP &&
           packet->headers.flags & (IS_FIRST_FRAGMENT | STARTS_AT_BYTE_8);
}
