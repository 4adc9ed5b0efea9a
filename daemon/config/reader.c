#include "daemon/config/reader.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool reader_fail(struct reader *reader, struct place place, const char *format, ...) {
    if (reader->failed)
        return false;
    reader->failed = true;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reader->error.text, sizeof reader->error.text, format, arguments);
    va_end(arguments);
    return fail_within(&reader->error, "%s:%u:%u", place.file, place.line, place.column);
}

void reader_warn(struct reader *reader, struct place place, const char *format, ...) {
    struct error message;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message.text, sizeof message.text, format, arguments);
    va_end(arguments);
    *(const char **)vector_extend(&reader->warnings, sizeof(char *)) = arena_format(
        reader->arena, "%s:%u:%u: %s", place.file, place.line, place.column, message.text);
}

static int key_index(const struct node *map, const char *key) {
    for (u32 i = 0; map && map->kind == NODE_MAP && i < map->count; i++)
        if (strcmp(map->keys[i]->text, key) == 0)
            return (int)i;
    return -1;
}

const struct node *node_key(const struct node *map, const char *key) {
    int index = key_index(map, key);
    return index < 0 ? NULL : map->keys[index];
}

const struct node *node_get(const struct node *map, const char *key) {
    int index = key_index(map, key);
    return index < 0 ? NULL : map->items[index];
}

static void fail_kind(struct reader *reader, const struct node *node, const char *what,
                      const char *wanted) {
    static const char *const found[] = {
        [NODE_EMPTY] = "nothing",
        [NODE_LIST] = "a list (text that starts with '[' needs quotes)",
        [NODE_MAP] = "a map (text that holds ': ' or ends in ':' needs quotes)",
    };
    reader_fail(reader, node->place, "%s must be %s, but is %s", what, wanted,
                node->kind == NODE_SCALAR ? quoted(node->text).text : found[node->kind]);
}

static u32 read_collection(struct reader *reader, const struct node *node, const char *what,
                           enum node_kind kind) {
    if (!node || node->kind == NODE_EMPTY || reader->failed)
        return 0;
    if (node->kind == kind)
        return node->count;
    const char *wanted = kind == NODE_MAP ? "a map of keys to values" : "a list";
    if (node->kind == NODE_SCALAR)
        fail_kind(reader, node, what, wanted);
    else
        reader_fail(reader, node->place, "%s must be %s, but is %s", what, wanted,
                    kind == NODE_MAP ? "a list" : "a map (start each item with '- ')");
    return 0;
}

u32 read_map(struct reader *reader, const struct node *node, const char *what) {
    return read_collection(reader, node, what, NODE_MAP);
}

u32 read_list(struct reader *reader, const struct node *node, const char *what) {
    return read_collection(reader, node, what, NODE_LIST);
}

const char *read_text(struct reader *reader, const struct node *node, const char *what) {
    if (!node || reader->failed)
        return NULL;
    if (node->kind != NODE_SCALAR)
        fail_kind(reader, node, what, "a single value");
    return node->text;
}

const char *read_name(struct reader *reader, const struct node *node, const char *what) {
    enum { MAX_BYTES = 100 };
    const char *name = read_text(reader, node, what);
    if (!name)
        return NULL;
    size_t length = strlen(name);
    // Quoting adds only the quotes to a name that is fit for logs and metric labels.
    if (length == 0 || length > MAX_BYTES || strlen(quoted(name).text) != length + 2)
        reader_fail(reader, node->place, "%s must be 1 to %d bytes of visible text, but is %s",
                    what, MAX_BYTES, quoted(name).text);
    return name;
}

const char *read_path(struct reader *reader, const struct node *node, const char *what) {
    const char *path = read_text(reader, node, what);
    if (path && !*path)
        reader_fail(reader, node->place, "%s must be a path, but is empty", what);
    const char *slash = strrchr(reader->path, '/');
    if (!path || path[0] == '/' || !slash)
        return path;
    return arena_format(reader->arena, "%.*s/%s", (int)(slash - reader->path), reader->path, path);
}

int parse_bool(const char *text) {
    int index = word_index(text, WORDS("false", "true", "no", "yes", "off", "on"));
    return index < 0 ? -1 : index % 2;
}
