#pragma once

#include "daemon/compile/name_table.h"

struct name_set {
    const struct node *file; // NULL unless the set is that of one list file
    const char *summary;     // for the plan
    struct table slots;
};

// Compiles the host patterns that are the value of `key`.
struct name_set host_names_compile(struct builder *builder, const struct node *node,
                                   const char *key);

// Reads one pattern as the spec writes it. `host` gets the name as host_spell writes it.
bool host_pattern_parse(const char *text, char *host, enum name_cover *cover, struct error *error);
