#include "daemon/compile/literal_text.h"
#include "daemon/compile/literals.h"
#include "daemon/compile/stages/filter.h"

static const struct metric searched_metric = STAGE_METRIC(
    "content_searched_bytes_total", "Payload bytes searched for literals.", "searched_bytes");

enum { MAX_LITERALS = 1000000 };

struct contents {
    struct builder *builder;
    struct vector literals;    // of struct literal, in the order of their rules
    struct vector plain_rules; // the indices of the rules without `contains`
    u32 rule;                  // the rule that is being read
    bool nocase;               // of that rule
};

static void take_literal(struct reader *reader, const struct node *value, void *context) {
    struct contents *contents = context;
    struct vector bytes = {0};
    if (!literal_decode(value->text, &bytes)) {
        REFUSE_VALUE(reader, value, "contains",
                     "; allowed after 'hex:': pairs of digits, as in hex:4d5a 90");
    } else if (!bytes.length || bytes.length > MAX_LITERAL_BYTES) {
        reader_fail(reader, value->place, "a literal has 1 to %d bytes, but %s has %zu",
                    MAX_LITERAL_BYTES, quoted(value->text).text, bytes.length);
    } else if (VECTOR_COUNT(&contents->literals, struct literal) == MAX_LITERALS) {
        reader_fail(reader, value->place, "a content_filter has at most %d literals", MAX_LITERALS);
        reader->past_limit = true;
    } else {
        for (size_t i = 0; contents->nocase && i < bytes.length; i++)
            ((u8 *)bytes.data)[i] = byte_lower(((u8 *)bytes.data)[i]);
        struct literal literal = {.bytes = builder_add(contents->builder, bytes.data, bytes.length),
                                  .length = bytes.length,
                                  .rule = contents->rule,
                                  .nocase = contents->nocase};
        vector_append(&contents->literals, &literal, sizeof literal);
    }
    vector_free(&bytes);
}

static void read_contains(const struct option_value *value) {
    static const struct value_syntax syntax = {.kind = VALUES_LITERALS, .take = take_literal};
    struct rule_build *rule = value->context;
    struct contents *contents = value->target;
    describe_condition(rule->builder, &rule->words,
                       contents->nocase ? "contains, in either case," : "contains",
                       read_values_as(value->reader, value->node, value->key, &syntax, contents));
}

static const struct config_option rule_keys[] = {
    OPTION("contains", "Text, or bytes after hex:. Up to 1,024 bytes.", .type = OPTION_TEXT,
           .many = true, .read = read_contains, .example = "hex:4d5a"),
    OPTION("nocase", "Ignore the case of ASCII letters.", BOOLEAN, INTO(struct contents, nocase),
           .needs = WORDS("contains")),
    {0},
};

static u32 compile_contains(struct rule_build *rule) {
    struct contents *contents = rule->context;
    contents->rule = rule->index;
    contents->nocase = false;
    rule_read_options(rule, rule_keys, contents);
    if (!node_get(rule->node, "contains"))
        vector_append(&contents->plain_rules, &rule->index, sizeof rule->index);
    return 0;
}

static u32 build_content_filter(struct stage_build *build) {
    struct builder *builder = build->builder;
    struct filter_syntax syntax = {.keys = rule_keys,
                                   .subject = "every payload",
                                   .compile = compile_contains,
                                   .seen = &searched_metric};
    struct contents contents = {.builder = builder};
    u32 filter = filter_compile(build, &syntax, &contents);

    struct content_tables tables = {.literals = literals_compile(builder, &contents.literals)};
    // A packet has one mask of rules, which goes to the pipeline's first content_filter.
    tables.literals.masked_rules = stage_pipeline(build)->content_filters ? 0 : MOST_MASKED_RULES;
    tables.plain_rules = builder_add_table(builder, &contents.plain_rules, sizeof(u32));
    u32 offset = builder_add(builder, &tables, sizeof tables);
    BUILDER_AT(builder, struct filter, filter)->tables = offset;
    struct program *program = builder_program(builder);
    program->tail_bytes = max_u32(program->tail_bytes + 1, tables.literals.longest) - 1;
    program->searches = true;
    stage_pipeline(build)->content_filters |= 1U << build->index;
    return filter;
}

const struct stage_type content_filter_type = {
    .name = "content_filter",
    .help = "Searches TCP and UDP payloads for literals.",
    .options = OPTION_TABLE(FLOW_FILTER_OPTIONS(rule_keys)),
    .build = build_content_filter,
};
