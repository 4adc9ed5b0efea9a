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

// `found` describes the node, unless that is a scalar.
static void fail_kind(struct reader *reader, const struct node *node, const char *what,
                      const char *wanted, const char *found) {
    reader_fail(reader, node->place, "%s must be %s, but is %s", what, wanted,
                node->kind == NODE_SCALAR ? quoted(node->text).text : found);
}

u32 read_map(struct reader *reader, const struct node *node, const char *what) {
    if (node && node->kind != NODE_EMPTY && node->kind != NODE_MAP)
        fail_kind(reader, node, what, "a map of keys to values", "a list");
    return node && !reader->failed ? node->count : 0;
}

u32 read_list(struct reader *reader, const struct node *node, const char *what) {
    if (node && node->kind != NODE_EMPTY && node->kind != NODE_LIST)
        fail_kind(reader, node, what, "a list", "a map (start each item with '- ')");
    return node && !reader->failed ? node->count : 0;
}

const char *read_text(struct reader *reader, const struct node *node, const char *what) {
    static const char *const found[] = {
        [NODE_EMPTY] = "nothing",
        [NODE_LIST] = "a list (text that starts with '[' needs quotes)",
        [NODE_MAP] = "a map (text that holds ': ' or ends in ':' needs quotes)",
    };
    if (!node || reader->failed)
        return NULL;
    if (node->kind != NODE_SCALAR)
        fail_kind(reader, node, what, "a single value", found[node->kind]);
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

bool file_uses_allow_writing(const struct file_use *uses, const char *path, struct error *error) {
    for (; uses; uses = uses->earlier)
        if (files_are_same(path, uses->path))
            return fail(error, "%s is %s, and writing would destroy it", quoted(path).text,
                        uses->role);
    return true;
}

void reader_use_file(struct reader *reader, struct place place, const char *path, const char *role,
                     enum file_access access) {
    bool written = access == FILE_WRITTEN || access == FILE_ROTATED;
    struct error error;
    if (!file_uses_allow_writing(reader->outputs, path, &error) ||
        (written && (!file_uses_allow_writing(reader->sources, path, &error) ||
                     !file_uses_allow_writing(reader->inputs, path, &error))))
        reader_fail(reader, place, "%s", error.text);

    const struct file_use **uses = written               ? &reader->outputs
                                   : access == FILE_READ ? &reader->inputs
                                                         : &reader->sources;
    struct file_use *use = arena_allocate(reader->arena, sizeof *use);
    *use = (struct file_use){.path = path, .role = role, .access = access, .earlier = *uses};
    *uses = use;
}

bool reader_load_file(struct reader *reader, struct place place, const char *path, const char *role,
                      struct vector *contents) {
    struct error error;
    if (!reader->failed)
        reader_use_file(reader, place, path, role, FILE_COMPILED);
    if (!reader->failed && !list_file_read(path, &reader->lists, contents, &error))
        reader_fail(reader, place, "cannot read %s: %s", quoted(path).text, error.text);
    return !reader->failed;
}
