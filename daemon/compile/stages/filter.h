// The options and rules that the filters share.
#pragma once

#include "daemon/compile/stage_type.h"

struct rule_syntax {
    const char *const *keys; // beside `name`, `action`, `enforce` and the match keys
    const char *subject;     // of a rule without conditions, for the plan
    // Returns the offset of the rule's own conditions, or 0, and adds them to `*words`.
    u32 (*compile)(struct stage_build *build, const struct node *rule, u32 index,
                   const char **words, void *context);
};

// Reads `default`.
struct filter filter_start(struct stage_build *build);

// For a filter with flow state: reads `on_undecided` and `on_full`. `seen` counts what it judges.
void filter_use_flows(struct stage_build *build, struct filter *filter, const struct metric *seen);

// The same for a filter of messages, which also has `on_other` and `max_head`.
void filter_read_stream(struct stage_build *build, struct filter *filter, enum message_kind kind,
                        const struct metric *seen);

void filter_compile_rules(struct stage_build *build, struct filter *filter,
                          const struct rule_syntax *syntax, void *context);

#define FLOW_FILTER_KEYS "rules", "default", "on_undecided", "on_full"
#define STREAM_FILTER_KEYS FLOW_FILTER_KEYS, "on_other", "max_head"
