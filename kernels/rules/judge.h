// Applies a filter's rules to the fields of a message, whether or not a stream has carried it.
#pragma once

#include "kernels/rules/conditions.h"

// Returns false if the outcome depends on bytes that are missing.
DEVICE_CALL bool filter_apply_rules(const struct stage_call *call, const struct fields *fields,
                                    bool again, bool early) {
    const struct program *program = call->context->program;
    struct rule_scan scan = rule_scan_start(call, again);
    scan.early = early;
    struct candidates found = rules_before_first();
    for (u32 i; !scan.rule && rules_next(&found, call, fields, !fields->complete, &i);) {
        const struct rule *rule = filter_rule(call, i);
        if (rule->match && !rule_matches_packet(call, rule))
            continue;
        u32 fit = rule_fit(program, rule, fields);
        // A message is charged once, and whether it was in excess then is not recorded.
        if (fit == FIT_YES && rule->rate)
            fit = again ? (u32)FIT_MAYBE : fit_if(rule_rate_is_exceeded(call, rule));
        rule_scan_take(&scan, call, i, fit);
    }
    return rule_scan_apply(scan, call);
}

// For a whole message. The packet's outcome then names the rule that has dropped it, if any.
DEVICE void filter_judge(const struct stage_call *call, const struct fields *fields) {
    filter_apply_rules(call, fields, false, false);
}

// Counts a message for each of the pipeline's stages in `bits`.
DEVICE void filters_count_seen(const struct stage_call *call, u32 bits) {
    const struct program *program = call->context->program;
    const struct stage *stages =
        PROGRAM_AT(program, struct stage, pipeline_of(call)->stages.offset);
    for (; bits; bits &= bits - 1)
        stage_count(
            call,
            PROGRAM_AT(program, struct filter, stages[lowest_bit(bits)].options)->seen_counter);
}
