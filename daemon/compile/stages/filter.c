#include "daemon/compile/stages/filter.h"

#include <assert.h>
#include <string.h>

#include "daemon/compile/host_names.h"
#include "daemon/compile/names.h"
#include "daemon/compile/rule_index.h"

static const struct metric undecided_metric =
    STAGE_METRIC("undecided_total", "Times that a filter could not judge a packet.", "undecided");
static const struct metric cause_metric = STAGE_METRIC(
    "undecided_causes_total", "Times that a filter could not judge a packet, by cause.",
    "undecided_causes/*", "cause");
static const struct metric rule_metric =
    STAGE_METRIC("rule_hits_total", "Times that a rule matched.", "rules/*", "rule");

#define DEFAULT_HEAD_BYTES 32768

const struct config_option filter_options[] = {
    OPTION("default", "For traffic of its kind that no rule matches.", ACTION("pass", "drop"),
           INTO(struct filter, default_action), .shown = SHOWN_ALWAYS),
    {0},
};

const struct config_option flow_filter_options[] = {
    OPTION("on_undecided", "For what it cannot judge.", ACTION("drop", "pass"),
           INTO(struct filter, on_undecided), .shown = SHOWN_ALWAYS),
    OPTION("on_full", "For when the flow table has no room.", ACTION("drop", "pass"),
           INTO(struct filter, on_full), .shown = SHOWN_IF_GIVEN),
    {0},
};

const struct config_option stream_filter_options[] = {
    OPTION("on_other", "For TCP payload, or UDP on a guarded port, that no filter recognises.",
           ACTION("pass", "drop"), INTO(struct filter, on_other), .shown = SHOWN_IF_GIVEN),
    OPTION("max_head", "The most bytes of a head, a ClientHello or a DNS message.",
           NUMBER(256, STREAM_WINDOW_BYTES), INTO(struct filter, max_head),
           .fallback = TEXT_OF(DEFAULT_HEAD_BYTES), .shown = SHOWN_IF_GIVEN),
    {0},
};

const struct config_option rule_options[] = {
    RULE_OPTIONS(OPTION(
        "action", "pass goes on to the next stage, count to the next rule. reset also ends TCP.",
        .type = OPTION_ACTION, .words = rule_action_names, INTO(struct rule_build, table.action),
        .required = true)),
    {0},
};

static u32 id_of(u32 id, const char *name) { // FNV-1a, over the terminator too
    do
        id = (id ^ (u8)*name) * 0x01000193U;
    while (*name++);
    return id;
}

static void use_flows(struct stage_build *build, struct filter *filter, const struct metric *seen) {
    struct pipeline *pipeline = stage_pipeline(build);
    if (!pipeline->flow_stages)
        pipeline->ordered_begin = build->index;
    pipeline->ordered_end = build->index + 1;
    pipeline->flow_stages |= 1U << build->index;
    pipeline->enforces |= (u32)build->enforce << build->index;
    builder_program(build->builder)->needs_flows = true;
    builder_program(build->builder)->flow_ports |= 1U << build->pipeline->from;

    stage_read_options(build, flow_filter_options, filter);
    filter->sets_on_undecided = node_get(build->options, "on_undecided");
    filter->sets_on_full = node_get(build->options, "on_full");
    filter->seen_counter = stage_add_counter(build, seen, NULL);
    filter->undecided_counter = stage_add_counter(build, &undecided_metric, NULL);
    filter->cause_counters = stage_add_counters(build, &cause_metric, cause_names);
}

static void read_stream(struct stage_build *build, struct filter *filter, enum message_kind kind) {
    assert(kind < MESSAGE_KIND_COUNT);
    stage_read_options(build, stream_filter_options, filter);

    // A kind without a filter is read too, since it may open a tunnel for another.
    struct pipeline *pipeline = stage_pipeline(build);
    for (u32 other = MESSAGE_UNKNOWN + 1; other < MESSAGE_KIND_COUNT; other++)
        if (!pipeline->stream_filters[other])
            pipeline->max_head[other] = other == kind ? 0 : DEFAULT_HEAD_BYTES;
    pipeline->max_head[kind] = max_u32(pipeline->max_head[kind], filter->max_head);
    pipeline->stream_filters[kind] |= 1U << build->index;
    pipeline->stream_filters[MESSAGE_UNKNOWN] |= 1U << build->index;
    pipeline->drops_other |= filter->on_other == ACTION_DROP;
}

// `slots` is a hash set of the stage's rule names, to find duplicates.
static void add_rule_name(struct rule_build *rule, const char **slots, size_t mask) {
    struct reader *reader = rule->builder->reader;
    const struct node *given = node_get(rule->node, "name");
    if (!given)
        rule->name = arena_format(reader->arena, "rule-%u", rule->index + 1);
    size_t slot = id_of(0, rule->name) & mask;
    while (slots[slot] && strcmp(slots[slot], rule->name) != 0)
        slot = (slot + 1) & mask;
    if (slots[slot])
        reader_fail(reader, (given ? given : rule->node)->place, "two rules are named '%s'",
                    rule->name);
    slots[slot] = rule->name;
}

void rule_read_hosts(const struct option_value *value) {
    struct rule_build *rule = value->context;
    struct name_set set = host_names_compile(rule->builder, value->node, value->key);
    ((struct conditions *)value->target)->hosts = set.slots;
    describe_condition(rule->builder, &rule->words, value->key, set.summary);
}

bool rule_read_options(struct rule_build *rule, const struct config_option *keys, void *target) {
    options_read(rule->builder->reader, rule->node, "a rule", keys, target, rule);
    return !rule->builder->reader->failed;
}

static void compile_rule(struct stage_build *build, const struct filter *filter,
                         const struct filter_syntax *syntax, struct rule_build *rule) {
    struct builder *builder = build->builder;
    struct rule *table = &rule->table;
    if (syntax->finish_action)
        syntax->finish_action(build, rule);
    if (table->action == ACTION_RESET) {
        builder_program(builder)->resets = true;
        builder->spec->ports[build->pipeline->from].is_egress = true;
    }
    const char *action = rule->action_name ? rule->action_name : action_names[table->action];
    build->names->rules[rule->index] = rule->name;
    build->names->actions[rule->index] = action;
    table->id = id_of(filter->id, rule->name);
    for (const struct config_option *key = syntax->keys; key->name; key++)
        table->reads_payload |= node_get(rule->node, key->name) != NULL;
    table->counter = stage_add_counter(build, &rule_metric, rule->name);
    table->match = match_compile(builder, rule->node, &rule->words);
    struct conditions conditions = {0};
    if (syntax->compile)
        table->conditions = syntax->compile(rule);
    else if (rule_read_options(rule, syntax->keys, &conditions))
        table->conditions = builder_add(builder, &conditions, sizeof conditions);
    struct rated_rule rated = {.node = rule->node,
                               .name = rule->name,
                               .words = &rule->words,
                               .counts_messages = syntax->message};
    table->rate = rule_rate_compile(build, rated);
    table->reads_payload |= table->rate != 0;
    fprintf(builder->plan, "\n       %s: %s%s %s%s", rule->name, action,
            table->enforce ? "" : " (dry run)", *rule->words ? "if " : syntax->subject,
            rule->words);
}

static bool is_for_port_alone(const struct program *program, u32 offset, u64 port) {
    const struct match *match = PROGRAM_AT(program, struct match, offset);
    const struct condition *conditions = (const struct condition *)(match + 1);
    for (u64 i = 0; offset && i < match->count; i++) {
        const struct range_set *set = PROGRAM_AT(program, struct range_set, conditions[i].set);
        const struct range *range = (const struct range *)(set + 1);
        if (conditions[i].key == MATCH_DST_PORT)
            return set->count == 1 && range->first_low == port && range->last_low == port;
    }
    return false;
}

// `earlier` is the rule before it, or NULL.
static void warn_if_futile(const struct stage_build *build, const struct filter_syntax *syntax,
                           const struct rule_build *rule, const struct rule *earlier) {
    enum { HTTPS_PORT = 443 };
    struct reader *reader = build->builder->reader;
    const struct program *program = builder_program(build->builder);
    if (reader->failed)
        return;
    if (earlier && !earlier->match && !earlier->reads_payload && earlier->enforce &&
        earlier->action != ACTION_COUNT)
        reader_warn(
            reader, rule->node->place,
            "rule '%s' and any after it never match, since the rule before it has no conditions",
            rule->name);
    else if (syntax->message == MESSAGE_HTTP && rule->table.reads_payload &&
             (is_for_port_alone(program, rule->table.match, HTTPS_PORT) ||
              is_for_port_alone(program, stage_pipeline(build)->match, HTTPS_PORT)))
        reader_warn(reader, rule->node->place,
                    "rule '%s' is for port 443 alone, where requests are encrypted, so it never "
                    "matches HTTPS; tls_filter can match the host, as 'sni'",
                    rule->name);
}

u32 filter_compile(struct stage_build *build, const struct filter_syntax *syntax, void *context) {
    struct builder *builder = build->builder;
    struct reader *reader = builder->reader;
    struct filter filter = {.id = id_of(0x811c9dc5U, build->names->label)};
    stage_read_options(build, filter_options, &filter);
    if (syntax->seen)
        use_flows(build, &filter, syntax->seen);
    if (syntax->message)
        read_stream(build, &filter, syntax->message);

    const struct node *list = node_get(build->options, "rules");
    u32 count = read_list(reader, list, "rules");
    if (count > MAX_RULES)
        reader_fail(reader, list->place,
                    "a stage has at most %d rules, but this one has %u; one rule can hold a list",
                    MAX_RULES, count);
    const struct config_option *common_keys =
        syntax->common_keys ? syntax->common_keys : rule_options;
    struct vector rules = {0};
    struct vector slots = {0};
    size_t slot_count = power_of_two_from(2 * (size_t)count + 1);
    vector_extend(&slots, slot_count * sizeof(char *));
    build->names->rules = (const char **)arena_allocate(reader->arena, count * sizeof(char *));
    build->names->actions = (const char **)arena_allocate(reader->arena, count * sizeof(char *));
    for (u32 i = 0; i < count && !reader->failed; i++) {
        struct rule_build rule = {.builder = builder,
                                  .node = list->items[i],
                                  .index = i,
                                  .words = "",
                                  .context = context};
        options_check_keys(reader, rule.node, "a rule", RULE_KEYS_WITH(common_keys, syntax->keys));
        if (!rule_read_options(&rule, common_keys, &rule))
            break;
        add_rule_name(&rule, (const char **)slots.data, slot_count - 1);
        compile_rule(build, &filter, syntax, &rule);
        warn_if_futile(build, syntax, &rule, i ? (struct rule *)rules.data + i - 1 : NULL);
        vector_append(&rules, &rule.table, sizeof rule.table);
    }
    vector_free(&slots);
    filter.rules = builder_add_table(builder, &rules, sizeof(struct rule));
    filter.index = rule_index_add(builder, filter.rules, syntax->message);
    return builder_add(builder, &filter, sizeof filter);
}
