// What the filters share: rules, and how a list of them comes to a decision.
#pragma once

#include "kernels/net/match.h"
#include "kernels/rules/stage.h"

struct rule {
    u32 match;
    u32 conditions; // offset of the filter's own
    u32 action;
    u16 enforce;
    u16 reads_payload; // it has keys beyond those of `match`
    u32 counter;
    u32 id; // from its name and its filter's, so that it means the same in any program
};

struct filter {
    struct table rules;
    u32 id;
    u32 default_action, on_undecided, on_full, on_other;
    bool sets_on_undecided, sets_on_full; // the spec does, so `drop` needs no rule beside it
    u32 max_head;
    u32 seen_counter, undecided_counter;
    u32 cause_counters; // the first of CAUSE_COUNT
    u32 tables;         // offset of the filter's own
};

// Whether a rule fits. A head may be cut short, so "maybe" is an answer. The lesser of two answers
// is their conjunction.
enum fit { FIT_NO, FIT_MAYBE, FIT_YES };

struct judgement {
    u32 action;
    u32 rule;     // that decided, from 1
    u32 possible; // a bit for the action of each rule that may have fitted before that
    bool again;   // it has been judged and counted before
    bool early;   // it will be judged again, so a dry run says nothing yet
};

DEVICE u32 fit_if(bool holds) {
    return holds ? FIT_YES : FIT_NO;
}

DEVICE const struct filter *filter_of(const struct stage_call *call) {
    return STAGE_OPTIONS(call, struct filter);
}

DEVICE const struct rule *filter_rule(const struct stage_call *call, u32 index) {
    return PROGRAM_AT(call->context->program, struct rule, filter_of(call)->rules.offset) + index;
}

DEVICE_CALL bool rule_matches_packet(const struct stage_call *call, const struct rule *rule) {
    return match_holds(call->context->program, rule->match, call->packet->data,
                       &call->packet->headers);
}

DEVICE struct judgement judgement_start(const struct stage_call *call, bool again) {
    struct judgement judgement = {filter_of(call)->default_action, 0, 0, again, false};
    return judgement;
}

DEVICE_CALL void rule_note_hit(const struct stage_context *context, struct packet *packet,
                               const struct rule *rule, u32 number, u32 stage, bool enforced) {
    u8 audited = context->taps->config.audit_actions >> rule->action & 1;
    struct rule_hit hit = {rule->id, (u16)number, (u8)stage, (u8)rule->action, enforced, audited};
    struct text fields[NOTE_FIELDS] = {{(const u8 *)&hit, sizeof hit}, {NULL, 0}, {NULL, 0}};
    if (!events_note(context->events, packet, NOTE_RULE_HIT, fields) && audited)
        block_atomic_add(&context->taps->rings[TAP_AUDIT].lost, 1);
}

// Takes the rules in order, until `judgement->rule` is set.
DEVICE void judgement_take(struct judgement *judgement, const struct stage_call *call, u32 index,
                           u32 fit) {
    if (fit == FIT_NO)
        return;
    const struct rule *rule = filter_rule(call, index);
    bool decides = rule->enforce && rule->action != ACTION_COUNT;
    if (fit == FIT_MAYBE && decides)
        judgement->possible |= 1U << rule->action;
    if (fit != FIT_YES)
        return;
    if (!judgement->again || (decides && action_drops(rule->action) && call->stage->enforce)) {
        stage_count(call, rule->counter);
        if (call->context->events->noted_actions >> rule->action & 1)
            rule_note_hit(call->context, call->packet, rule, index + 1, call->number,
                          rule->enforce && call->stage->enforce);
    }
    if (decides) {
        judgement->action = rule->action;
        judgement->rule = index + 1;
    } else if (action_drops(rule->action) && !judgement->early) {
        stage_decide_by_rule(call, VERDICT_DROP, REASON_RULE, index + 1, false);
    }
}

// Drops the packet, and the rest of its connection if that is known.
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

// Returns false if it hangs on bytes that are missing.
DEVICE bool judgement_apply(struct judgement judgement, const struct stage_call *call) {
    u32 dropping = 1U << ACTION_DROP | 1U << ACTION_RESET;
    bool drops = action_drops(judgement.action);
    if (judgement.possible & (drops ? ~dropping : dropping))
        return false;
    if (drops)
        filter_block(call, judgement.action, judgement.rule ? REASON_RULE : REASON_DEFAULT,
                     judgement.rule);
    return true;
}
