// The keys with which a rule of any filter matches only the excess over a rate.
#pragma once

#include "daemon/compile/stage_type.h"

extern const struct config_option rule_rate_options[];

struct rated_rule {
    const struct node *node;
    const char *name;
    const char **words;   // the rule's conditions so far, for the plan
    bool counts_messages; // or else packets, or their bits
};

// Returns the offset of a struct rate, or 0 if the rule has none.
u32 rule_rate_compile(struct stage_build *build, struct rated_rule rule);
