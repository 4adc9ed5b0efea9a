#include "daemon/compile/literals.h"
#include "daemon/compile/match.h"
#include "daemon/compile/stages/filter.h"

static const struct metric searched_metric = {"content_searched_bytes_total",
                                              "Payload bytes searched for literals.",
                                              "pipelines/*/stages/*/searched_bytes",
                                              {"pipeline", "stage"}};

struct contents {
    struct literals literals;
    struct vector plain_rules;
};

static u32 compile_contains(struct stage_build *build, const struct node *rule, u32 index,
                            const char **words, void *context) {
    struct contents *contents = context;
    struct reader *reader = build->builder->reader;
    const struct node *contains = node_get(rule, "contains");
    bool nocase = read_bool(reader, rule, "nocase", false);
    if (contains)
        describe_condition(build->builder, words, nocase ? "contains, in either case," : "contains",
                           literals_read(&contents->literals, contains, index, nocase));
    else if (node_get(rule, "nocase"))
        reader_fail(reader, node_key(rule, "nocase")->place, "nocase needs 'contains' beside it");
    else
        vector_append(&contents->plain_rules, &index, sizeof index);
    return 0;
}

static u32 build_content_filter(struct stage_build *build) {
    struct builder *builder = build->builder;
    struct rule_syntax syntax = {WORDS("contains", "nocase"), "every payload", compile_contains};
    struct contents contents = {{builder}};
    struct filter filter = filter_start(build);
    filter_use_flows(build, &filter, &searched_metric);
    filter_compile_rules(build, &filter, &syntax, &contents);

    struct content_tables tables = {literals_compile(&contents.literals)};
    tables.plain_rules = builder_add_table(builder, &contents.plain_rules, sizeof(u32));
    filter.tables = builder_add(builder, &tables, sizeof tables);
    struct program *program = builder_program(builder);
    program->tail_bytes = max_u32(program->tail_bytes + 1, tables.literals.longest) - 1;
    program->searches = true;
    stage_pipeline(build)->content_filters |= 1U << build->index;
    return builder_add(builder, &filter, sizeof filter);
}

const struct stage_type content_filter_type = {"content_filter", WORDS(FLOW_FILTER_KEYS), false,
                                               build_content_filter};
