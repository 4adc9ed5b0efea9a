#include "daemon/compile/stages/filter.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/compile/match.h"
#include "daemon/compile/names.h"

static const struct metric undecided_metric = {"undecided_total",
                                               "Times that a filter could not judge a packet.",
                                               "pipelines/*/stages/*/undecided",
                                               {"pipeline", "stage"}};
static const struct metric cause_metric = {
    .name = "undecided_causes_total",
    .help = "Times that a filter could not judge a packet, by cause.",
    .json_path = "pipelines/*/stages/*/undecided_causes/*",
    .labels = {"pipeline", "stage", "cause"}};
static const struct metric rule_metric = {"rule_hits_total",
                                          "Times that a rule matched.",
                                          "pipelines/*/stages/*/rules/*",
                                          {"pipeline", "stage", "rule"}};

static u32 id_of(u32 id, const char *name) { // FNV-1a, over the terminator too
    do
        id = (id ^ (u8)*name) * 0x01000193U;
    while (*name++);
    return id;
}

struct filter filter_start(struct stage_build *build) {
    return (struct filter){.id = id_of(0x811c9dc5U, build->names->label),
                           .default_action =
                               stage_read_action(build, "default", WORDS("pass", "drop"))};
}

void filter_use_flows(struct stage_build *build, struct filter *filter, const struct metric *seen) {
    struct pipeline *pipeline = stage_pipeline(build);
    if (!pipeline->flow_stages)
        pipeline->turn_begin = build->index;
    pipeline->turn_end = build->index + 1;
    pipeline->flow_stages |= 1U << build->index;
    pipeline->enforces |= (u32)build->enforce << build->index;
    builder_program(build->builder)->needs_flows = true;
    builder_program(build->builder)->flow_ports |= 1U << build->pipeline->from;

    filter->on_undecided = stage_read_action(build, "on_undecided", WORDS("drop", "pass"));
    filter->on_full = ACTION_DROP;
    if (node_get(build->options, "on_full"))
        filter->on_full = stage_read_action(build, "on_full", WORDS("drop", "pass"));
    filter->sets_on_undecided = node_get(build->options, "on_undecided");
    filter->sets_on_full = node_get(build->options, "on_full");
    filter->seen_counter = stage_add_counter(build, seen, NULL);
    filter->undecided_counter = stage_add_counter(build, &undecided_metric, NULL);
    filter->cause_counters = filter->undecided_counter + 1;
    for (u32 cause = 0; cause < CAUSE_COUNT; cause++)
        stage_add_counter(build, &cause_metric, cause_names[cause]);
}

void filter_read_stream(struct stage_build *build, struct filter *filter, enum message_kind kind,
                        const struct metric *seen) {
    enum { LEAST_HEAD_BYTES = 256, USUAL_HEAD_BYTES = 32 * 1024 };
    filter_use_flows(build, filter, seen);
    if (node_get(build->options, "on_other"))
        filter->on_other = stage_read_action(build, "on_other", WORDS("pass", "drop"));
    filter->max_head = read_number(build->builder->reader, build->options, "max_head",
                                   LEAST_HEAD_BYTES, STREAM_WINDOW_BYTES, USUAL_HEAD_BYTES);
    if (node_get(build->options, "max_head"))
        fprintf(build->builder->plan, ", max_head: %u", filter->max_head);

    // A kind without a filter is read too, since it may open a tunnel for the other.
    struct pipeline *pipeline = stage_pipeline(build);
    u32 own = kind == MESSAGE_HTTP ? MESSAGE_HTTP : MESSAGE_TLS;
    u32 other = kind == MESSAGE_HTTP ? MESSAGE_TLS : MESSAGE_HTTP;
    pipeline->max_head[own] =
        max_u32(pipeline->stream_filters[own] ? pipeline->max_head[own] : 0, filter->max_head);
    if (!pipeline->stream_filters[other])
        pipeline->max_head[other] = USUAL_HEAD_BYTES;
    pipeline->stream_filters[own] |= 1U << build->index;
    pipeline->stream_filters[MESSAGE_UNKNOWN] |= 1U << build->index;
    pipeline->drops_other |= filter->on_other == ACTION_DROP;
}

// An open-addressed set of the names so far.
struct rule_names {
    const char **slots;
    size_t mask;
};

static const char *read_rule_name(struct reader *reader, const struct node *rule, u32 index,
                                  struct rule_names *names) {
    const struct node *node = node_get(rule, "name");
    const char *name = read_name(reader, node, "a rule's name");
    if (!name)
        name = arena_format(reader->arena, "rule-%u", index + 1);
    size_t slot = id_of(0, name) & names->mask;
    while (names->slots[slot] && strcmp(names->slots[slot], name) != 0)
        slot = (slot + 1) & names->mask;
    if (names->slots[slot])
        reader_fail(reader, (node ? node : rule)->place, "two rules are named '%s'", name);
    return names->slots[slot] = name;
}

static void check_rule_keys(struct reader *reader, const struct node *node,
                            const struct rule_syntax *syntax) {
    enum { MOST_KEYS = 16 };
    const char *keys[MOST_KEYS] = {"name", "action", "enforce"};
    for (size_t i = 0; syntax->keys[i]; i++)
        keys[3 + i] = syntax->keys[i];
    read_keys(reader, node, "a rule", keys, match_keys);
}

static u32 read_rule_action(struct stage_build *build, const struct node *node, const char **name) {
    struct reader *reader = build->builder->reader;
    const char *const *actions = WORDS("pass", "drop", "reset", "count");
    if (!node_get(node, "action"))
        reader_fail(reader, node->place, "a rule needs 'action': %s", alternatives(actions).text);
    *name = actions[read_choice(reader, node, "action", actions, 0)];
    u32 action = action_named(*name);
    if (action == ACTION_RESET) {
        builder_program(build->builder)->resets = true;
        build->builder->spec->ports[build->pipeline->from].is_egress = true;
    }
    return action;
}

void filter_compile_rules(struct stage_build *build, struct filter *filter,
                          const struct rule_syntax *syntax, void *context) {
    struct builder *builder = build->builder;
    struct reader *reader = builder->reader;
    const struct node *list = node_get(build->options, "rules");
    u32 count = read_list(reader, list, "rules");
    if (count > MAX_RULES)
        reader_fail(reader, list->place,
                    "a stage has at most %d rules, but this one has %u; one rule can hold a list",
                    MAX_RULES, count);
    struct vector rules = {0};
    struct rule_names names = {.mask = power_of_two_from(2 * (size_t)count + 1) - 1};
    struct vector slots = {0};
    names.slots = (const char **)vector_extend(&slots, (names.mask + 1) * sizeof *names.slots);
    build->names->rules = (const char **)arena_allocate(reader->arena, count * sizeof(char *));
    for (u32 i = 0; i < count && !reader->failed; i++) {
        const struct node *node = list->items[i];
        const char *action;
        const char *words = "";
        check_rule_keys(reader, node, syntax);
        struct rule rule = {.action = read_rule_action(build, node, &action)};
        const char *name = build->names->rules[i] = read_rule_name(reader, node, i, &names);
        rule.id = id_of(filter->id, name);
        rule.enforce = read_bool(reader, node, "enforce", true);
        for (const char *const *key = syntax->keys; *key; key++)
            rule.reads_payload |= node_get(node, *key) != NULL;
        rule.counter = stage_add_counter(build, &rule_metric, name);
        rule.match = match_compile(builder, node, &words);
        rule.conditions = syntax->compile(build, node, i, &words, context);
        fprintf(builder->plan, "\n       %s: %s%s %s%s", name, action,
                rule.enforce ? "" : " (dry run)", *words ? "if " : syntax->subject, words);
        vector_append(&rules, &rule, sizeof rule);
    }
    vector_free(&slots);
    filter->rules = builder_add_table(builder, &rules, sizeof(struct rule));
}
