#include "daemon/compile/stages/filter.h"
#include "daemon/compile/stages/shared_options.h"

static const struct config_option rule_keys[] = {
    OPTION("over", "Match only the excess over this rate.", RATE_LIMIT,
           INTO(struct rate_limit, speed), .example = "10kpps"),
    BURST_OPTION(INTO(struct rate_limit, burst_ns), .needs = WORDS("over")),
    {0},
};

static u32 compile_rate(struct rule_build *rule) {
    const struct node *over = node_get(rule->node, "over");
    struct rate_limit limit = {0};
    if (!rule_read_options(rule, rule_keys, &limit) || !over)
        return 0;
    describe_condition(rule->builder, &rule->words, "over", over->text);
    return rate_compile(rule->builder, rule->node, limit);
}

static u32 build_acl(struct stage_build *build) {
    struct filter_syntax syntax = {
        .keys = rule_keys, .subject = "every IP packet", .compile = compile_rate};
    return filter_compile(build, &syntax, NULL);
}

const struct stage_type acl_type = {
    .name = "acl",
    .help = "Judges each IP packet.",
    .options = OPTION_TABLE(FILTER_OPTIONS(rule_keys)),
    .build = build_acl,
};
