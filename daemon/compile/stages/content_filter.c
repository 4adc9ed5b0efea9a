#include "daemon/compile/literals.h"
#include "daemon/compile/stages/filter.h"

static const struct metric searched_metric = STAGE_METRIC(
    "content_searched_bytes_total", "Payload bytes searched for literals.", "searched_bytes");

struct contents {
    struct literals literals;
    struct vector plain_rules; // the indices of the rules without `contains`
};

struct rule_values {
    bool nocase;
};

static void read_contains(const struct option_value *value) {
    struct rule_build *rule = value->context;
    struct contents *contents = rule->context;
    bool nocase = ((struct rule_values *)value->target)->nocase;
    describe_condition(rule->builder, &rule->words,
                       nocase ? "contains, in either case," : "contains",
                       literals_read(&contents->literals, value->node, rule->index, nocase));
}

static const struct config_option rule_keys[] = {
    OPTION("contains", "Text, or bytes after hex:. Up to 1,024 bytes.", .type = OPTION_TEXT,
           .many = true, .read = read_contains, .example = "hex:4d5a"),
    OPTION("nocase", "Ignore the case of ASCII letters.", BOOLEAN, INTO(struct rule_values, nocase),
           .needs = WORDS("contains")),
    {0},
};

static u32 compile_contains(struct rule_build *rule) {
    struct contents *contents = rule->context;
    rule_read_options(rule, rule_keys, &(struct rule_values){0});
    if (!node_get(rule->node, "contains"))
        vector_append(&contents->plain_rules, &rule->index, sizeof rule->index);
    return 0;
}

static u32 build_content_filter(struct stage_build *build) {
    struct builder *builder = build->builder;
    struct rule_syntax syntax = {
        .keys = rule_keys, .subject = "every payload", .compile = compile_contains};
    struct contents contents = {.literals.builder = builder};
    struct filter filter = filter_start(build);
    filter_use_flows(build, &filter, &searched_metric);
    filter_compile_rules(build, &filter, &syntax, &contents);

    struct content_tables tables = {.literals = literals_compile(&contents.literals)};
    tables.plain_rules = builder_add_table(builder, &contents.plain_rules, sizeof(u32));
    filter.tables = builder_add(builder, &tables, sizeof tables);
    struct program *program = builder_program(builder);
    program->tail_bytes = max_u32(program->tail_bytes + 1, tables.literals.longest) - 1;
    program->searches = true;
    stage_pipeline(build)->content_filters |= 1U << build->index;
    return builder_add(builder, &filter, sizeof filter);
}

const struct stage_type content_filter_type = {
    .name = "content_filter",
    .help = "Searches TCP and UDP payloads for literals.",
    .options = OPTION_TABLE(FLOW_FILTER_OPTIONS(rule_keys)),
    .build = build_content_filter,
};
