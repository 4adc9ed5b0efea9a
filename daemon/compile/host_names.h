#pragma once

#include "daemon/compile/builder.h"

// Compiles host patterns into a table of name slots, and sets `*summary` for the plan.
struct table host_names_compile(struct builder *builder, const struct node *node, const char *key,
                                const char **summary);
