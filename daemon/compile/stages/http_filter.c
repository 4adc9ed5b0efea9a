#include <string.h>

#include "daemon/compile/host_names.h"
#include "daemon/compile/match.h"
#include "daemon/compile/stages/filter.h"
#include "daemon/config/values.h"

static const struct metric request_metric = {"http_requests_total",
                                             "HTTP requests seen.",
                                             "pipelines/*/stages/*/requests",
                                             {"pipeline", "stage"}};

struct texts {
    struct builder *builder;
    bool nocase;
    struct vector tables;
    // Of paths, for a rule that passes: the same without their parameters, if any has some.
    struct vector bare_tables;
    bool has_parameters;
};

static struct table add_pattern(const struct texts *texts, const char *text) {
    struct table table = builder_add_text(texts->builder, text);
    u8 *bytes = (u8 *)builder_program(texts->builder) + table.offset;
    for (u32 i = 0; texts->nocase && i < table.count; i++)
        bytes[i] = byte_lower(bytes[i]);
    return table;
}

static void add_text(struct texts *texts, const char *text) {
    struct table table = add_pattern(texts, text);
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

static const char *normalised(struct reader *reader, const char *path, bool cuts_parameters) {
    u8 *normal = arena_allocate(reader->arena, strlen(path) + 1);
    struct text text = text_of((const u8 *)path, strlen(path));
    normal[http_normalise_path(text, cuts_parameters, normal).length] = 0;
    return (const char *)normal;
}

static void add_path(struct reader *reader, struct texts *texts, const char *pattern) {
    struct table table = add_pattern(texts, normalised(reader, pattern, false));
    vector_append(&texts->tables, &table, sizeof table);
    if (strchr(pattern, ';')) {
        table = add_pattern(texts, normalised(reader, pattern, true));
        texts->has_parameters = true;
    }
    vector_append(&texts->bare_tables, &table, sizeof table);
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
        add_path(reader, texts, pattern);
    }
}

static void take_header_pattern(struct reader *reader, const struct node *value, void *texts) {
    (void)reader;
    add_text(texts, value->text);
}

static struct table compile_texts(struct texts *texts, const struct node *node, const char *key,
                                  value_taker *take, const char **words) {
    struct builder *builder = texts->builder;
    if (!node)
        return (struct table){0};
    const char *values = read_values(builder->reader, node, key, take, texts);
    if (texts->nocase)
        key = arena_format(builder->reader->arena, "%s, in either case,", key);
    describe_condition(builder, words, key, values);
    return builder_add_table(builder, &texts->tables, sizeof(struct table));
}

// A rule that passes must fit a path with its parameters and without. Where it spells some out, it
// could never fit the second way as it stands.
static void compile_paths(struct builder *builder, const struct node *rule,
                          struct conditions *conditions, const char **words) {
    struct texts texts = {.builder = builder, .nocase = conditions->nocase};
    conditions->paths = compile_texts(&texts, node_get(rule, "path"), "path", take_path, words);
    const char *action = read_text(builder->reader, node_get(rule, "action"), "action");
    conditions->bare_paths = conditions->paths;
    if (texts.has_parameters && action && strcasecmp(action, "pass") == 0)
        conditions->bare_paths =
            builder_add_table(builder, &texts.bare_tables, sizeof(struct table));
    vector_free(&texts.bare_tables);
}

static struct table compile_headers(struct builder *builder, const struct node *map, bool nocase,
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
        struct texts texts = {.builder = builder, .nocase = nocase};
        condition.patterns =
            compile_texts(&texts, map->items[i], arena_format(reader->arena, "header %s", name),
                          take_header_pattern, words);
        vector_append(&conditions, &condition, sizeof condition);
    }
    return builder_add_table(builder, &conditions, sizeof(struct header_condition));
}

static u32 compile_conditions(struct stage_build *build, const struct node *rule, u32 index,
                              const char **words, void *context) {
    (void)index;
    (void)context;
    struct builder *builder = build->builder;
    struct texts methods = {.builder = builder};
    struct conditions conditions = {
        .methods = compile_texts(&methods, node_get(rule, "method"), "method", take_method, words),
        .nocase = read_bool(builder->reader, rule, "nocase", false)};
    if (node_get(rule, "nocase") && !node_get(rule, "path") && !node_get(rule, "header"))
        reader_fail(builder->reader, node_key(rule, "nocase")->place,
                    "nocase needs 'path' or 'header' beside it; methods and hosts match in either "
                    "case anyway");
    if (node_get(rule, "host")) {
        const char *summary;
        conditions.hosts = host_names_compile(builder, node_get(rule, "host"), "host", &summary);
        describe_condition(builder, words, "host", summary);
    }
    compile_paths(builder, rule, &conditions, words);
    conditions.headers =
        compile_headers(builder, node_get(rule, "header"), conditions.nocase, words);
    return builder_add(builder, &conditions, sizeof conditions);
}

static u32 build_http_filter(struct stage_build *build) {
    struct rule_syntax syntax = {WORDS("method", "host", "path", "header", "nocase"),
                                 "every request", compile_conditions};
    struct filter filter = filter_start(build);
    filter_read_stream(build, &filter, MESSAGE_HTTP, &request_metric);
    filter_compile_rules(build, &filter, &syntax, NULL);
    return builder_add(build->builder, &filter, sizeof filter);
}

const struct stage_type http_filter_type = {"http_filter", WORDS(STREAM_FILTER_KEYS), false,
                                            build_http_filter};
