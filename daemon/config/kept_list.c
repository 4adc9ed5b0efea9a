#include "daemon/config/kept_list.h"

#include <string.h>

#include "daemon/config/list_file.h"

static struct kept_list *open_list(const struct reader *reader) {
    return reader->keeper ? reader->keeper->open : NULL;
}

struct kept_list *kept_list_find(const struct list_keeper *keeper, const struct node *reference,
                                 enum value_kind kind) {
    const char *name = node_get(reference, "file")->text;
    for (struct kept_list *list = keeper->latest; list; list = list->earlier)
        if (list->kind == kind && strcmp(list->name, name) == 0 &&
            list_file_compare(list->reference, reference) == 0)
            return list;
    return NULL;
}

void kept_list_begin(struct reader *reader, const struct node *reference, enum value_kind kind) {
    struct list_keeper *keeper = reader->keeper;
    if (!keeper || kept_list_find(keeper, reference, kind))
        return;
    struct kept_list *list = arena_allocate(reader->arena, sizeof *list);
    *list = (struct kept_list){.reference = reference,
                               .name = node_get(reference, "file")->text,
                               .kind = kind,
                               .earlier = keeper->latest};
    keeper->open = keeper->latest = list;
}

void kept_list_before_entry(struct reader *reader) {
    if (open_list(reader))
        reader->keeper->program_at = reader->keeper->program->length;
}

void kept_list_after_entry(struct reader *reader, const struct node *value) {
    struct kept_list *list = open_list(reader);
    if (!list || reader->failed || !reader->values_in_line)
        return;
    struct list_entry entry = {.text = list->texts.length,
                               .line = value->place.line,
                               .program_at = reader->keeper->program_at};
    vector_append(&list->entries, &entry, sizeof entry);
    vector_append(&list->texts, value->text, strlen(value->text) + 1);
}

void kept_list_add_names(struct reader *reader, const void *names, size_t bytes) {
    if (open_list(reader))
        vector_append(&open_list(reader)->names, names, bytes);
}

void kept_list_end(struct reader *reader) {
    struct kept_list *list = open_list(reader);
    if (!list)
        return;
    arena_adopt(reader->arena, list->entries.data);
    arena_adopt(reader->arena, list->texts.data);
    arena_adopt(reader->arena, list->names.data);
    reader->keeper->open = NULL;
}
