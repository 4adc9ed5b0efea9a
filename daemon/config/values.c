// Walks the values of a key with `many`.
#include <string.h>
#include <sys/stat.h>

#include "daemon/config/list_file.h"

enum { MAX_SUMMARY_ITEMS = 6 };

struct walk {
    struct reader *reader;
    const char *what;
    const struct value_syntax *syntax;
    void *context;
    u64 taken;
    u32 summary_items;
    const char *summary;
};

static void summarise(struct walk *walk, const char *item) {
    if (walk->summary_items++ < MAX_SUMMARY_ITEMS)
        walk->summary = arena_format(walk->reader->arena, "%s%s%s", walk->summary,
                                     walk->summary_items > 1 ? ", " : "", item);
}

static void walk_file(struct walk *walk, const struct node *node) {
    struct reader *reader = walk->reader;
    if (node->count == 1 && node->items[0]->kind == NODE_EMPTY && !node_key(node, "file"))
        read_text(reader, node, walk->what); // such as 2001:db8::, which YAML takes for a key
    struct list_file file = list_file_take(reader, node, walk->syntax, walk->context);
    if (reader->failed)
        return;
    walk->taken += file.entries;
    const char *summary = arena_format(reader->arena, "%llu from %s", file.entries, file.path);
    if (file.heading)
        summary = arena_format(reader->arena, "%s below the heading %s", summary, file.heading);
    summarise(walk, summary);
}

static void walk_set(struct walk *walk, const struct node *node) {
    struct reader *reader = walk->reader;
    if (walk->syntax->take_set)
        walk->syntax->take_set(reader, node, walk->context);
    else
        reader_fail(reader, node->place,
                    "%s cannot be a set; only src, dst, host, sni and query can", walk->what);
    walk->taken++;
    if (!reader->failed)
        summarise(walk, arena_format(reader->arena, "set %s", node_get(node, "set")->text));
}

// A list's name without {file: } is often a valid value too, which would silently disable the list.
static void warn_if_file(const struct walk *walk, const struct node *node) {
    struct stat status;
    if (node->text[0] != '/' && strchr(node->text, '.') &&
        stat(read_path(walk->reader, node, walk->what), &status) == 0 && S_ISREG(status.st_mode))
        reader_warn(walk->reader, node->place,
                    "%s is taken as one value of %s; for the list in that file, write {file: %s}",
                    quoted(node->text).text, walk->what, quoted(node->text).text);
}

static void walk_node(struct walk *walk, const struct node *node, u32 depth) {
    enum { MAX_DEPTH = 32 }; // aliases can nest deeper than the text does
    if (depth > MAX_DEPTH) {
        reader_fail(walk->reader, node->place, "%s is nested more than %d deep", walk->what,
                    MAX_DEPTH);
    } else if (node->kind == NODE_LIST) {
        for (u32 i = 0; i < node->count && !walk->reader->failed; i++)
            walk_node(walk, node->items[i], depth + 1);
    } else if (node->kind == NODE_MAP) {
        (node_key(node, "set") ? walk_set : walk_file)(walk, node);
    } else if (read_text(walk->reader, node, walk->what)) {
        walk->syntax->take(walk->reader, node, walk->context);
        walk->taken++;
        if (!walk->reader->failed && walk->summary_items < MAX_SUMMARY_ITEMS)
            warn_if_file(walk, node);
        summarise(walk, node->text);
    }
}

const char *read_values_as(struct reader *reader, const struct node *node, const char *what,
                           const struct value_syntax *syntax, void *context) {
    struct walk walk = {
        .reader = reader, .what = what, .syntax = syntax, .context = context, .summary = ""};
    if (!reader->failed)
        walk_node(&walk, node, 0);
    if (!walk.taken && !reader->failed)
        reader_warn(reader, node->place, "%s is an empty list, which matches nothing", walk.what);
    if (walk.summary_items > MAX_SUMMARY_ITEMS)
        return arena_format(reader->arena, "[%s and %u more]", walk.summary,
                            walk.summary_items - MAX_SUMMARY_ITEMS);
    return node->kind == NODE_SCALAR ? walk.summary
                                     : arena_format(reader->arena, "[%s]", walk.summary);
}

const char *read_values(struct reader *reader, const struct node *node, const char *what,
                        value_taker *take, void *context) {
    return read_values_as(reader, node, what, &(struct value_syntax){.take = take}, context);
}
