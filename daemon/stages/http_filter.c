#include <string.h>

#include "daemon/program/host_names.h"
#include "daemon/program/match.h"
#include "daemon/spec/values.h"
#include "daemon/stages/stage_type.h"

static const struct metric request_metric = {"http_requests_total",
                                             "HTTP requests seen.",
                                             "pipelines/*/stages/*/requests",
                                             {"pipeline", "stage"}};
static const struct metric undecided_metric = {"undecided_total",
                                               "Requests and fragments that could not be judged.",
                                               "pipelines/*/stages/*/undecided",
                                               {"pipeline", "stage"}};
static const struct metric rule_metric = {"rule_hits_total",
                                          "Times that a rule matched.",
                                          "pipelines/*/stages/*/rules/*",
                                          {"pipeline", "stage", "rule"}};

struct texts {
    struct builder *builder;
    struct vector tables;
};

static void add_text(struct texts *texts, const char *text) {
    struct table table = builder_add_text(texts->builder, text);
    vector_append(&texts->tables, &table, sizeof table);
}

static bool is_token(const char *text) {
    for (const char *at = text; *at; at++)
        if (!byte_is_token(*at))
            return false;
    return *text != '\0';
}

static void take_method(struct reader *reader, const struct node *value, void *texts) {
    if (is_token(value->text) && !strchr(value->text, '*') &&
        strlen(value->text) <= HTTP_MAX_METHOD_BYTES)
        add_text(texts, value->text);
    else
        reader_fail(reader, value->place, "method cannot be %s; allowed: one word, such as GET",
                    quoted(value->text).text);
}

// Requests are normalised before matching, so a pattern that is not would never match.
static void take_path(struct reader *reader, const struct node *value, void *texts) {
    const char *pattern = value->text;
    if (pattern[0] != '/' && pattern[0] != '*') {
        reader_fail(reader, value->place, "path cannot be %s; it must start with '/' or '*'",
                    quoted(pattern).text);
    } else if (strchr(pattern, '?')) {
        reader_fail(
            reader, value->place,
            "path cannot be %s: paths are matched without the query; write a '?' within the "
            "path as %%3F",
            quoted(pattern).text);
    } else {
        u8 *normal = arena_allocate(reader->arena, strlen(pattern) + 1);
        normal[http_normalise_path(text_of((const u8 *)pattern, strlen(pattern)), normal).length] =
            0;
        add_text(texts, (const char *)normal);
    }
}

static void take_header_pattern(struct reader *reader, const struct node *value, void *texts) {
    (void)reader;
    add_text(texts, value->text);
}

static struct table compile_texts(struct builder *builder, const struct node *node, const char *key,
                                  value_taker *take, const char **words) {
    if (!node)
        return (struct table){0};
    struct texts texts = {builder};
    describe_condition(builder, words, key, read_values(builder->reader, node, key, take, &texts));
    return builder_add_table(builder, &texts.tables, sizeof(struct table));
}

static struct table compile_headers(struct builder *builder, const struct node *map,
                                    const char **words) {
    struct reader *reader = builder->reader;
    struct vector conditions = {0};
    u32 count = read_map(reader, map, "header");
    if (!map)
        return (struct table){0};
    if (!count)
        reader_fail(reader, map->place,
                    "header needs a name and a pattern, as in {User-Agent: curl*}");
    for (u32 i = 0; i < count; i++) {
        const char *name = map->keys[i]->text;
        if (!is_token(name))
            reader_fail(reader, map->keys[i]->place, "%s is not a header name", quoted(name).text);
        struct header_condition condition = {builder_add_text(builder, name)};
        condition.patterns =
            compile_texts(builder, map->items[i], arena_format(reader->arena, "header %s", name),
                          take_header_pattern, words);
        vector_append(&conditions, &condition, sizeof condition);
    }
    return builder_add_table(builder, &conditions, sizeof(struct header_condition));
}

static const char *read_rule_name(struct stage_build *build, const struct node *rule, u32 index) {
    struct reader *reader = build->builder->reader;
    const struct node *node = node_get(rule, "name");
    const char *name = read_name(reader, node, "a rule's name");
    if (!name)
        name = arena_format(reader->arena, "rule-%u", index + 1);
    for (u32 i = 0; i < index; i++)
        if (strcmp(build->names->rules[i], name) == 0)
            reader_fail(reader, (node ? node : rule)->place, "two rules are named '%s'", name);
    return name;
}

static struct http_rule compile_rule(struct stage_build *build, const struct node *node,
                                     u32 index) {
    struct builder *builder = build->builder;
    struct reader *reader = builder->reader;
    const char *const *actions = WORDS("pass", "drop", "count");
    read_keys(reader, node, "a rule",
              WORDS("name", "action", "enforce", "method", "host", "path", "header"), match_keys);
    if (!node_get(node, "action"))
        reader_fail(reader, node->place, "a rule needs 'action': %s", alternatives(actions).text);
    const char *name = build->names->rules[index] = read_rule_name(build, node, index);
    const char *action = actions[read_choice(reader, node, "action", actions, 0)];

    const char *words = "";
    struct http_rule rule = {.action = action_named(action)};
    rule.enforce = read_bool(reader, node, "enforce", true);
    rule.counter = stage_add_counter(build, &rule_metric, name);
    rule.match = match_compile(builder, node, &words);
    rule.methods = compile_texts(builder, node_get(node, "method"), "method", take_method, &words);
    if (node_get(node, "host")) {
        const char *summary;
        rule.hosts = host_names_compile(builder, node_get(node, "host"), "host", &summary);
        describe_condition(builder, &words, "host", summary);
    }
    rule.paths = compile_texts(builder, node_get(node, "path"), "path", take_path, &words);
    rule.headers = compile_headers(builder, node_get(node, "header"), &words);
    fprintf(builder->plan, "\n       %s: %s%s %s%s", name, action, rule.enforce ? "" : " (dry run)",
            *words ? "if " : "every request", words);
    return rule;
}

static u32 build_http_filter(struct stage_build *build) {
    struct builder *builder = build->builder;
    struct reader *reader = builder->reader;
    struct http_filter_options options;
    options.default_action = stage_read_action(build, "default", WORDS("pass", "drop"));
    options.on_undecided = stage_read_action(build, "on_undecided", WORDS("drop", "pass"));
    options.request_counter = stage_add_counter(build, &request_metric, NULL);
    options.undecided_counter = stage_add_counter(build, &undecided_metric, NULL);

    const struct node *list = node_get(build->options, "rules");
    u32 count = read_list(reader, list, "rules");
    if (count > MAX_RULES)
        reader_fail(reader, list->place,
                    "a stage has at most %d rules, but this one has %u; one rule can hold a list",
                    MAX_RULES, count);
    struct vector rules = {0};
    build->names->rules = (const char **)arena_allocate(reader->arena, count * sizeof(char *));
    for (u32 i = 0; i < count && !reader->failed; i++) {
        struct http_rule rule = compile_rule(build, list->items[i], i);
        vector_append(&rules, &rule, sizeof rule);
    }
    options.rules = builder_add_table(builder, &rules, sizeof(struct http_rule));
    return builder_add(builder, &options, sizeof options);
}

const struct stage_type http_filter_type = {
    "http_filter", WORDS("rules", "default", "on_undecided"), false, build_http_filter};
