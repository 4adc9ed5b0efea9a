#pragma once

#include "daemon/compile/builder.h"

// Indexed by the MATCH_ constants.
extern const struct config_option match_options[];

// The part of a row that describes an IP address.
#define ADDRESS .schema = "'type': 'string'", .example = "192.0.2.10"

// Compiles the `match` keys among those of `map`, and ignores the others. Returns the offset of a
// struct match, or 0 if there are none, and adds them to `*words`.
u32 match_compile(struct builder *builder, const struct node *map, const char **words);

// Adds "key value" to the conditions in `*words`.
void describe_condition(struct builder *builder, const char **words, const char *key,
                        const char *value);
