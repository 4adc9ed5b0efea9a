// The entries of list files as they were written, which are kept so that the audit log can name the
// one that matched. The functions that take a reader do nothing unless it has a keeper.
#pragma once

#include "daemon/config/options.h"

struct list_entry {
    u32 text; // offset among the list's `texts`
    u32 line;
    u32 program_at; // the program's size before the entry was added to it
};

enum { MOST_LIST_INDEXES = 12 };

struct kept_list {
    const struct node *reference;
    const char *name; // as in the spec
    enum value_kind kind;
    struct vector entries, texts; // which the reader's arena owns, as it does the next
    struct vector names;          // of a list of hosts, as the name table had them
    const struct list_index *indexes[MOST_LIST_INDEXES];
    struct kept_list *earlier;
};

struct list_keeper {
    const struct vector *program;
    u32 program_at;
    struct kept_list *latest;
    struct kept_list *open; // NULL between files, and for a file that has been kept before
};

void kept_list_begin(struct reader *reader, const struct node *reference, enum value_kind kind);
void kept_list_before_entry(struct reader *reader);
void kept_list_after_entry(struct reader *reader, const struct node *value);
void kept_list_add_names(struct reader *reader, const void *names, size_t bytes);
void kept_list_end(struct reader *reader);

// NULL if no such file has been read for that kind of value.
struct kept_list *kept_list_find(const struct list_keeper *keeper, const struct node *reference,
                                 enum value_kind kind);

static inline const char *kept_list_text(const struct kept_list *list,
                                         const struct list_entry *entry) {
    return (const char *)list->texts.data + entry->text;
}
