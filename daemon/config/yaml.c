// Builds the node tree from libyaml's events, which unlike its own loader still show tags and the
// places of aliases.
#include <search.h>
#include <string.h>
#include <yaml.h>

#include "daemon/base/memory_guard.h"
#include "daemon/config/reader.h"

enum { MAX_DEPTH = 32, MAX_MAP_KEYS = 1024, MAX_ALIASED_MIB = 64, BYTES_PER_NODE = 8 };

struct anchor {
    const char *name;
    const struct node *node;
    size_t bytes; // the size that each alias of it expands to
};

struct loader {
    struct reader *reader;
    const char *text;
    size_t length;
    yaml_parser_t parser;
    yaml_event_t event;
    void *anchors; // a search tree
    // Aliases can make a short spec stand for an enormous one. These measure the expanded size.
    size_t literal_bytes, aliased_bytes;
};

static struct place place_of(const struct loader *loader, yaml_mark_t mark) {
    return (struct place){
        .file = loader->reader->path, .line = (u32)mark.line + 1, .column = (u32)mark.column + 1};
}

static struct place place_of_offset(const struct loader *loader, size_t offset) {
    struct place place = {.file = loader->reader->path, .line = 1, .column = 1};
    for (size_t i = 0; i < offset && i < loader->length; i++) {
        place.line += loader->text[i] == '\n';
        place.column = loader->text[i] == '\n' ? 1 : place.column + 1;
    }
    return place;
}

// The rest of the line from a mark, whose column counts characters.
static const char *text_at(const struct loader *loader, yaml_mark_t mark) {
    const char *at = loader->text;
    const char *end = at + loader->length;
    if (loader->length >= 3 && memcmp(at, "\xef\xbb\xbf", 3) == 0)
        at += 3;
    for (size_t line = 0; line < mark.line && at < end; at++)
        line += *at == '\n';
    for (size_t column = 0; column < mark.column && at < end; column++)
        do
            at++;
        while (at < end && (*at & 0xc0) == 0x80);
    int length = 0;
    while (at + length < end && !strchr(" \r\n,]}", at[length]))
        length++;
    return arena_format(loader->reader->arena, "%.*s", length, at);
}

// Text pasted from a web page may hold no-break spaces. One causes a syntax error on its own line,
// or on the next line that is not empty.
static const char *find_no_break_space(const struct loader *loader, u32 failed_line) {
    const char *found = NULL;
    const char *end = loader->text + loader->length;
    u32 line = 1;
    for (const char *at = loader->text; at + 1 < end && line <= failed_line; line += *at++ == '\n')
        if (*at == '\n' && !strchr("\r\n", at[1]) && line + 1 < failed_line)
            found = NULL;
        else if (!found && memcmp(at, "\xc2\xa0", 2) == 0)
            found = at;
    return found;
}

static void fail_syntax(struct loader *loader) {
    const yaml_parser_t *parser = &loader->parser;
    struct reader *reader = loader->reader;
    if (!parser->problem) // libyaml describes every failure but a failed allocation
        memory_exhausted();
    if (parser->error == YAML_READER_ERROR) {
        reader_fail(reader, place_of_offset(loader, parser->problem_offset),
                    "%s; save the file as UTF-8 text", parser->problem);
        return;
    }
    yaml_mark_t start = parser->context ? parser->context_mark : parser->problem_mark;
    const char *word = text_at(loader, start);
    struct place place = place_of(loader, parser->problem_mark);
    const char *no_break_space = find_no_break_space(loader, place.line);
    if (*word && strchr("*|>@`%&", *word))
        reader_fail(reader, place_of(loader, start),
                    "YAML needs quotes around %s, because it starts with '%c'", quoted(word).text,
                    *word);
    else if (*text_at(loader, parser->problem_mark) == '\t')
        reader_fail(reader, place, "YAML allows no tab here; indent with spaces");
    else if (no_break_space)
        reader_fail(reader, place_of_offset(loader, (size_t)(no_break_space - loader->text)),
                    "this is a no-break space, which YAML does not take for a space; line %u then "
                    "fails with: %s",
                    place.line, parser->problem);
    else if (strstr(parser->problem, "unexpected ':'"))
        reader_fail(reader, place_of(loader, start),
                    "YAML needs quotes around %s, or a space after the ':'", quoted(word).text);
    else if (parser->context)
        reader_fail(reader, place, "bad YAML: %s, %s that starts on line %zu", parser->problem,
                    parser->context, start.line + 1);
    else
        reader_fail(reader, place, "bad YAML: %s", parser->problem);
}

static bool next_event(struct loader *loader) {
    yaml_event_delete(&loader->event);
    if (!loader->reader->failed && !yaml_parser_parse(&loader->parser, &loader->event))
        fail_syntax(loader);
    return !loader->reader->failed;
}

static int compare_anchors(const void *a, const void *b) {
    return strcmp(((const struct anchor *)a)->name, ((const struct anchor *)b)->name);
}

// A new anchor replaces an earlier one of the same name.
static void add_anchor(struct loader *loader, struct anchor anchor) {
    struct anchor *fresh = arena_allocate(loader->reader->arena, sizeof *fresh);
    *fresh = anchor;
    struct anchor **entry = (struct anchor **)tsearch(fresh, &loader->anchors, compare_anchors);
    if (!entry)
        memory_exhausted();
    *entry = fresh;
}

static const struct node *follow_alias(struct loader *loader) {
    struct reader *reader = loader->reader;
    const char *name = (const char *)loader->event.data.alias.anchor;
    struct place place = place_of(loader, loader->event.start_mark);
    struct anchor **found =
        (struct anchor **)tfind(&(struct anchor){.name = name}, &loader->anchors, compare_anchors);
    if (!found)
        reader_fail(
            reader, place,
            "no anchor &%s is complete before this point; if *%s is a pattern, it needs quotes",
            name, name);
    loader->aliased_bytes += found ? (*found)->bytes : 0;
    if (loader->aliased_bytes > (size_t)MAX_ALIASED_MIB << 20)
        reader_fail(
            reader, place,
            "the aliases up to here stand for more than %d MiB; put long lists in files, as "
            "{file: PATH}",
            MAX_ALIASED_MIB);
    return found && !reader->failed ? (*found)->node : NULL;
}

static void load_scalar(struct loader *loader, struct node *node) {
    const char *text = (const char *)loader->event.data.scalar.value;
    if (strlen(text) != loader->event.data.scalar.length)
        reader_fail(loader->reader, node->place, "a value cannot hold a NUL byte");
    loader->literal_bytes += loader->event.data.scalar.length;
    bool plain = loader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    if (plain && word_index(text, WORDS("", "~", "null")) >= 0)
        return;
    node->kind = NODE_SCALAR;
    node->text = arena_format(loader->reader->arena, "%s", text);
}

static void add_node(struct vector *nodes, const struct node *node) {
    *(const struct node **)vector_extend(nodes, sizeof(void *)) = node;
}

struct map_builder {
    struct node *map;
    struct vector keys, values;
};

static void add_entry(struct loader *loader, struct map_builder *builder, const struct node *key,
                      const struct node *value) {
    if (builder->map->count == MAX_MAP_KEYS) {
        reader_fail(loader->reader, key->place, "a map can have at most %d keys", MAX_MAP_KEYS);
        return;
    }
    add_node(&builder->keys, key);
    add_node(&builder->values, value);
    builder->map->keys = (const struct node **)builder->keys.data;
    builder->map->items = (const struct node **)builder->values.data;
    builder->map->count++;
}

// A map's own keys win over merged ones, and earlier merged maps over later ones.
static void merge_into(struct loader *loader, struct map_builder *builder,
                       const struct node *merged) {
    bool several = merged->kind == NODE_LIST;
    for (u32 i = 0; i < (several ? merged->count : 1); i++) {
        const struct node *source = several ? merged->items[i] : merged;
        for (u32 k = 0, count = read_map(loader->reader, source, "what '<<' merges"); k < count;
             k++)
            if (!node_key(builder->map, source->keys[k]->text))
                add_entry(loader, builder, source->keys[k], source->items[k]);
    }
}

static const struct node *load_node(struct loader *loader, u32 depth);

static void load_map(struct loader *loader, struct node *map, u32 depth) {
    struct reader *reader = loader->reader;
    struct map_builder builder = {.map = map};
    const struct node *merge_key = NULL;
    const struct node *merged = NULL;
    map->kind = NODE_MAP;
    while (next_event(loader) && loader->event.type != YAML_MAPPING_END_EVENT) {
        const struct node *key = load_node(loader, depth + 1);
        const char *name = read_text(reader, key, "a key");
        const struct node *value = name && next_event(loader) ? load_node(loader, depth + 1) : NULL;
        if (!value)
            break;
        bool merges = strcmp(name, "<<") == 0;
        const struct node *earlier = merges ? merge_key : node_key(map, name);
        if (earlier) {
            reader_fail(reader, key->place, "duplicate key %s; it is already on line %u",
                        quoted(name).text, earlier->place.line);
        } else if (merges) {
            merge_key = key;
            merged = value;
        } else {
            add_entry(loader, &builder, key, value);
        }
    }
    if (merged)
        merge_into(loader, &builder, merged);
    arena_adopt(reader->arena, builder.keys.data);
    arena_adopt(reader->arena, builder.values.data);
}

static void load_list(struct loader *loader, struct node *list, u32 depth) {
    struct vector items = {0};
    while (next_event(loader) && loader->event.type != YAML_SEQUENCE_END_EVENT)
        add_node(&items, load_node(loader, depth + 1));
    list->kind = NODE_LIST;
    list->count = VECTOR_COUNT(&items, void *);
    list->items = (const struct node **)arena_adopt(loader->reader->arena, items.data);
}

// Loads the node that the current event starts, or returns NULL after an error.
static const struct node *load_node(struct loader *loader, u32 depth) {
    struct reader *reader = loader->reader;
    const yaml_event_t *event = &loader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return follow_alias(loader);

    size_t bytes_before = loader->literal_bytes + loader->aliased_bytes;
    loader->literal_bytes += BYTES_PER_NODE;
    struct node *node = arena_allocate(reader->arena, sizeof *node);
    node->place = place_of(loader, event->start_mark);
    // Scalar, sequence and mapping events all begin with these two fields.
    const char *tag = (const char *)event->data.scalar.tag;
    const char *anchor = (const char *)event->data.scalar.anchor;
    if (anchor)
        anchor = arena_format(reader->arena, "%s", anchor);

    if (tag)
        reader_fail(
            reader, node->place,
            "%s is a YAML tag, and a spec has none; '!' does not negate, so put a rule that "
            "passes before the one that drops",
            quoted(text_at(loader, event->start_mark)).text);
    else if (depth > MAX_DEPTH)
        reader_fail(reader, node->place, "nested more than %d deep", MAX_DEPTH);
    else if (event->type == YAML_SCALAR_EVENT)
        load_scalar(loader, node);
    else if (event->type == YAML_SEQUENCE_START_EVENT)
        load_list(loader, node, depth);
    else
        load_map(loader, node, depth);

    size_t bytes = loader->literal_bytes + loader->aliased_bytes - bytes_before;
    if (anchor)
        add_anchor(loader, (struct anchor){.name = anchor, .node = node, .bytes = bytes});
    return reader->failed ? NULL : node;
}

static void free_loader(void *context) {
    struct loader *loader = context;
    yaml_event_delete(&loader->event);
    yaml_parser_delete(&loader->parser);
    tdestroy(loader->anchors, arena_keeps);
}

const struct node *reader_parse(struct reader *reader, const char *text, size_t length) {
    struct loader loader = {.reader = reader, .text = text, .length = length};
    const struct node *root = NULL;
    if (!yaml_parser_initialize(&loader.parser))
        memory_exhausted();
    struct cleanup cleanup = {.run = free_loader, .context = &loader};
    cleanup_push(&cleanup);
    yaml_parser_set_input_string(&loader.parser, (const unsigned char *)text, length);
    while (next_event(&loader) && loader.event.type != YAML_STREAM_END_EVENT) {
        if (loader.event.type != YAML_DOCUMENT_START_EVENT || !next_event(&loader))
            continue;
        const struct node *document = load_node(&loader, 0);
        if (!document || document->kind == NODE_EMPTY)
            continue;
        if (root)
            reader_fail(reader, document->place, "a second YAML document; a spec is just one");
        root = document;
    }
    if (!root)
        reader_fail(reader, place_of_offset(&loader, 0),
                    "the spec is empty; it needs version, ports and pipelines");
    cleanup_pop(&cleanup);
    free_loader(&loader);
    return reader->failed ? NULL : root;
}
