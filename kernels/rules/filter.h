// What the filters share: evaluating a list of rules to a decision.
#pragma once

#include "kernels/net/inner.h"
#include "kernels/rules/index.h"
#include "kernels/rules/rate.h"

// Whether a rule matches. A head may be incomplete, so "maybe" is an answer. The minimum of two
// answers is their conjunction.
enum fit { FIT_NO, FIT_MAYBE, FIT_YES };

struct rule_scan {
    u32 action;
    u32 rule;     // the rule that decided, counted from 1
    u32 possible; // a bit for the action of each earlier rule that may match
    bool again;   // the message has been matched and counted before
    bool early;   // the message will be matched again, so a dry run records nothing yet
};

DEVICE u32 fit_if(bool matches) {
    return matches ? FIT_YES : FIT_NO;
}

DEVICE const struct filter *filter_of(const struct stage_call *call) {
    return STAGE_OPTIONS(call, struct filter);
}

DEVICE const struct rule *filter_rule(const struct stage_call *call, u32 index) {
    return PROGRAM_AT(call->context->program, struct rule, filter_of(call)->rules.offset) + index;
}

DEVICE_CALL bool rule_matches_packet(const struct stage_call *call, const struct rule *rule) {
    return packet_matches(call->context->program, rule->match, call->packet);
}

// A charge cannot be taken back, so a packet whose stages run on a guess is left to the general
// code.
DEVICE_CALL bool rule_rate_is_exceeded(const struct stage_call *call, const struct rule *rule) {
    const struct engine_state *state = call->context->engine_state;
    const struct rate *rate = PROGRAM_AT(call->context->program, struct rate, rule->rate);
    const struct packet *packet = call->packet;
    if (stage_speculates(call)) {
        call->speculation->failed = true;
        return false;
    }
    if (rate->scope == RATE_FOR_ALL)
        return rate_is_exceeded(rate, &state->rate_clocks[rate->slot], packet->steady_ns,
                                packet->wire_length);
    enum source_result result =
        source_admit(&state->sources, rate, source_key(state->flows.secret, rate, packet),
                     packet->steady_ns, packet->wire_length);
    if (result == SOURCE_ADMITTED_BY_EVICTION)
        counter_add(&call->context->counters[rate->evicted_counter], 1);
    return result == SOURCE_IN_EXCESS;
}

// It charges the rule's rate, so call it once, after all of the rule's other keys have matched.
DEVICE bool rule_rate_fits(const struct stage_call *call, const struct rule *rule) {
    return !rule->rate || rule_rate_is_exceeded(call, rule);
}

DEVICE struct rule_scan rule_scan_start(const struct stage_call *call, bool again) {
    return (struct rule_scan){.action = filter_of(call)->default_action, .again = again};
}

DEVICE_CALL void rule_note_hit(const struct stage_context *context, struct packet *packet,
                               const struct rule *rule, u32 number, u32 stage, bool enforced) {
    u8 audited = context->notes.audit_actions >> rule->action & 1;
    struct rule_hit hit = {.id = rule->id,
                           .rule = (u16)number,
                           .stage = (u8)stage,
                           .action = (u8)rule->action,
                           .enforced = enforced,
                           .audited = audited};
    struct text fields[NOTE_FIELDS] = {text_of((const u8 *)&hit, sizeof hit)};
    if (!note_add(&context->notes, packet, NOTE_RULE_HIT, fields) && audited)
        packet->audit_hits_lost += packet->audit_hits_lost < MOST_AUDIT_HITS_LOST;
}

// Records the result of one rule. Call it for each rule in order, until `scan->rule` is set.
DEVICE void rule_scan_take(struct rule_scan *scan, const struct stage_call *call, u32 index,
                           u32 fit) {
    if (fit == FIT_NO)
        return;
    const struct rule *rule = filter_rule(call, index);
    bool decides = rule->enforce && rule->action != ACTION_COUNT;
    if (fit == FIT_MAYBE && decides)
        scan->possible |= 1U << rule->action;
    if (fit != FIT_YES)
        return;
    if (!scan->again || (decides && action_drops(rule->action) && call->stage->enforce)) {
        stage_count(call, rule->counter);
        if (call->packet->watched >> rule->action & 1)
            rule_note_hit(call->context, call->packet, rule, index + 1, call->number,
                          rule->enforce && call->stage->enforce);
    }
    if (decides) {
        scan->action = rule->action;
        scan->rule = index + 1;
    } else if (action_drops(rule->action) && !scan->early) {
        stage_decide_by_rule(call, VERDICT_DROP, REASON_RULE, index + 1, false);
    }
}

// Drops the packet, and blocks its connection if the packet has a flow.
DEVICE_CALL void filter_block(const struct stage_call *call, u32 action, enum reason reason,
                              u32 rule) {
    struct packet *packet = call->packet;
    stage_decide_by_rule(call, VERDICT_DROP, reason, rule, true);
    if (!packet->outcome.verdict)
        return;
    if (action == ACTION_RESET)
        packet->resets = RESET_SENDER | RESET_RECEIVER;
    if (call->flow) {
        call->flow->block.action = action;
        call->flow->block.cause = rule ? filter_rule(call, rule - 1)->id : filter_of(call)->id;
    }
}

// Applies the decision. Returns false, and does nothing, if missing bytes could change it.
DEVICE bool rule_scan_apply(struct rule_scan scan, const struct stage_call *call) {
    u32 dropping = 1U << ACTION_DROP | 1U << ACTION_RESET;
    bool drops = action_drops(scan.action);
    if (scan.possible & (drops ? ~dropping : dropping))
        return false;
    if (drops)
        filter_block(call, scan.action, scan.rule ? REASON_RULE : REASON_DEFAULT, scan.rule);
    return true;
}
