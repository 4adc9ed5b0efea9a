#include "daemon/compile/stages/filter.h"

static const struct metric added_metric = {.name = "connections_total",
                                           .help = "Connections that `state` has begun to track.",
                                           .json_path = "connections/added"};
static const struct metric evicted_metric = {
    .name = "connection_evictions_total",
    .help = "Tracked connections that gave way to a new one, by whether they were assured.",
    .json_path = "connections/evicted/*",
    .labels = {"kind"}};

// In the order of the STATE_* bits.
static const char *const state_names[] = {"new", "established", "related", "invalid", NULL};

static void take_state(struct reader *reader, const struct node *value, void *states) {
    int index = word_index(value->text, state_names);
    if (index < 0)
        REFUSE_VALUE(reader, value, "state", "; %sallowed: %s",
                     suggestion(value->text, state_names).text, alternatives(state_names).text);
    else
        *(u32 *)states |= 1U << index;
}

static void track_connections(struct builder *builder) {
    if (builder_program(builder)->connection_counters)
        return;
    builder_program(builder)->connection_counters =
        builder_add_counter(builder, (struct sample){.metric = &added_metric});
    builder_add_counter(builder,
                        (struct sample){.metric = &evicted_metric, .labels = {"unassured"}});
    builder_add_counter(builder, (struct sample){.metric = &evicted_metric, .labels = {"assured"}});
}

static void read_state(const struct option_value *value) {
    struct rule_build *rule = value->context;
    u32 *states = value->target;
    describe_condition(rule->builder, &rule->words, value->key,
                       read_values(value->reader, value->node, value->key, take_state, states));
    *states = *states ? *states : STATE_UNASKED; // an empty list matches nothing
    track_connections(rule->builder);
}

static const struct config_option rule_keys[] = {
    OPTION("state", "What the packet is to its connection.", .type = OPTION_CHOICE,
           .words = state_names, .many = true, .read = read_state),
    {0},
};

static u32 compile_states(struct rule_build *rule) {
    u32 states = 0;
    rule_read_options(rule, rule_keys, &states);
    return states;
}

static bool needs_first_fragment(const struct program *program, u32 offset) {
    const struct match *match = PROGRAM_AT(program, struct match, offset);
    const struct condition *conditions = (const struct condition *)(match + 1);
    for (u64 i = 0; offset && i < match->count; i++)
        if (key_is_of_transport(conditions[i].key))
            return true;
    return offset && match->has_inner;
}

// See acl_rule_for_datagram.
static u32 add_rules_for_datagrams(struct builder *builder, struct table rules) {
    const struct program *program = builder_program(builder);
    struct vector indices = {0};
    for (u32 i = 0; i < rules.count && !builder->reader->failed; i++) {
        const struct rule *rule = PROGRAM_AT(program, struct rule, rules.offset) + i;
        if (rule->action == ACTION_PASS && rule->enforce && !rule->rate &&
            needs_first_fragment(program, rule->match))
            vector_append(&indices, &i, sizeof i);
    }
    struct table list = builder_add_table(builder, &indices, sizeof(u32));
    return builder_add(builder, &list, sizeof list);
}

static u32 build_acl(struct stage_build *build) {
    struct builder *builder = build->builder;
    struct filter_syntax syntax = {
        .keys = rule_keys, .subject = "every IP packet", .compile = compile_states};
    u32 filter = filter_compile(build, &syntax, NULL);
    u32 tables =
        add_rules_for_datagrams(builder, BUILDER_AT(builder, struct filter, filter)->rules);
    BUILDER_AT(builder, struct filter, filter)->tables = tables;
    return filter;
}

const struct stage_type acl_type = {
    .name = "acl",
    .help = "Judges each IP packet.",
    .options = OPTION_TABLE(FILTER_OPTIONS(rule_keys)),
    .build = build_acl,
};
