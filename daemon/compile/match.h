#pragma once

#include "daemon/compile/builder.h"

extern const char *const match_keys[];

// Compiles the `match` keys among those of `map`, and ignores the others. Returns the offset of a
// struct match, or 0 if there are none, and adds them to `*words`.
u32 match_compile(struct builder *builder, const struct node *map, const char **words);

// Adds "key value" to the conditions in `*words`.
void describe_condition(struct builder *builder, const char **words, const char *key,
                        const char *value);
