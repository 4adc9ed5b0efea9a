#include <string.h>

#include "daemon/program/host_names.h"
#include "daemon/program/match.h"
#include "daemon/spec/values.h"
#include "daemon/stages/filter.h"

static const struct metric request_metric = {"http_requests_total",
                                             "HTTP requests seen.",
                                             "pipelines/*/stages/*/requests",
                                             {"pipeline", "stage"}};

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

static u32 compile_conditions(struct stage_build *build, const struct node *rule, u32 index,
                              const char **words, void *context) {
    (void)index;
    (void)context;
    struct builder *builder = build->builder;
    struct http_conditions conditions = {
        compile_texts(builder, node_get(rule, "method"), "method", take_method, words)};
    if (node_get(rule, "host")) {
        const char *summary;
        conditions.hosts = host_names_compile(builder, node_get(rule, "host"), "host", &summary);
        describe_condition(builder, words, "host", summary);
    }
    conditions.paths = compile_texts(builder, node_get(rule, "path"), "path", take_path, words);
    conditions.headers = compile_headers(builder, node_get(rule, "header"), words);
    return builder_add(builder, &conditions, sizeof conditions);
}

static u32 build_http_filter(struct stage_build *build) {
    struct rule_syntax syntax = {WORDS("method", "host", "path", "header"), "every request",
                                 compile_conditions};
    struct filter filter = filter_start(build);
    filter_read_stream(build, &filter, MESSAGE_HTTP, &request_metric);
    filter_compile_rules(build, &filter, &syntax, NULL);
    return builder_add(build->builder, &filter, sizeof filter);
}

const struct stage_type http_filter_type = {"http_filter", WORDS(STREAM_FILTER_KEYS), false,
                                            build_http_filter};
