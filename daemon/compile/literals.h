// Compiles the literals of a content_filter's rules into one set.
#pragma once

#include "daemon/compile/builder.h"
#include "kernels/search/literals.h"

// Start with only `builder` set.
struct literals {
    struct builder *builder;
    struct vector all; // of struct literal, in the order of their rules
};

// Reads a `contains` value, and returns its summary for the plan.
const char *literals_read(struct literals *literals, const struct node *node, u32 rule,
                          bool nocase);

// Empties `literals`.
struct literal_set literals_compile(struct literals *literals);
