// Finds the entry of a list file that matches a value. The data plane's tables cannot tell, since
// they join entries and files.
#pragma once

#include "daemon/compile/prefix.h"
#include "daemon/config/kept_list.h"
#include "kernels/util/text.h"

// How a list's entries are read. Each of the last three is followed by its form for `nocase`.
enum list_syntax {
    LIST_ADDRESSES,
    LIST_NUMBERS,
    LIST_HOSTS,
    LIST_PATTERNS,
    LIST_PATHS = LIST_PATTERNS + 2,
    LIST_LITERALS = LIST_PATHS + 2,
};

// Builds the index in the reader's arena, unless the list has it already.
const struct list_index *list_index_of(struct reader *reader, struct kept_list *list,
                                       enum list_syntax syntax, bool nocase);

// Each returns NULL if no entry matches.
const struct list_entry *list_find_address(const struct list_index *index, u32 ip_version,
                                           const u8 *address);
// `name` is the number's, or NULL.
const struct list_entry *list_find_number(const struct list_index *index, u32 number,
                                          const char *name);
const struct list_entry *list_find_host(const struct list_index *index,
                                        const struct program *program, struct text host);
const struct list_entry *list_find_pattern(const struct list_index *index, struct text value);
const struct list_entry *list_find_literal(const struct list_index *index, struct text searched);
