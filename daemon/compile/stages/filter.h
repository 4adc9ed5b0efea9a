// The options and rules that the filters share.
#pragma once

#include "daemon/compile/match.h"
#include "daemon/compile/stages/rule_rate.h"

// The context of the `read` of a rule's keys.
struct rule_build {
    struct builder *builder;
    const struct node *node;
    struct rule table;
    const char *name;
    const char *action_name; // only where it is not that of `table.action`
    u32 index;
    const char *words; // the rule's conditions so far, for the plan
    void *context;     // as given to filter_compile
};

struct filter_syntax {
    const struct config_option *keys; // the filter's own conditions
    const char *subject;              // what a rule without conditions applies to, for the plan
    // Reads those keys, and returns the offset of their table, or 0. Without this function they
    // fill a struct conditions.
    u32 (*compile)(struct rule_build *rule);
    // For a filter with actions of its own: its RULE_OPTIONS, and what makes an enum action of
    // them.
    const struct config_option *common_keys;
    void (*finish_action)(struct stage_build *build, struct rule_build *rule);
    const struct metric *seen; // only for a filter with flow state: counts what it inspects
    enum message_kind message; // only for a filter of messages
};

extern const struct config_option rule_options[], filter_options[], flow_filter_options[],
    stream_filter_options[];

// The rows that every rule has, given that of its action.
#define RULE_OPTIONS(...)                                                                \
    OPTION("name", "For verdicts and metrics; by default rule-N.", .type = OPTION_NAME,  \
           INTO(struct rule_build, name), .example = "my-rule"),                         \
        __VA_ARGS__,                                                                     \
        OPTION("enforce", ENFORCE_HELP, BOOLEAN, INTO(struct rule_build, table.enforce), \
               .fallback = "true")

// The rows that every filter has, given the table of its own conditions, and those of the two
// narrower kinds of filter.
#define RULE_KEYS_WITH(common, own) \
    OPTION_TABLE(INCLUDE(common), INCLUDE(own), INCLUDE(rule_rate_options), INCLUDE(match_options))
#define RULES_OPTION(keys)                                                             \
    OPTION("rules", "The first that matches decides. A rule's keys combine with AND.", \
           LIST_OF(OPTION("rule", NULL, MAP(keys))))
#define FILTER_OPTIONS(own) RULES_OPTION(RULE_KEYS_WITH(rule_options, own)), INCLUDE(filter_options)
#define FLOW_FILTER_OPTIONS(own) FILTER_OPTIONS(own), INCLUDE(flow_filter_options)
#define STREAM_FILTER_OPTIONS(own) FLOW_FILTER_OPTIONS(own), INCLUDE(stream_filter_options)

// The row of a list of host patterns, which fills a struct conditions.
#define HOSTS_OPTION(key)                                                                         \
    OPTION(key, "example.com is that name, *.example.com the names below it, .example.com both.", \
           .type = OPTION_TEXT, .many = true, .takes_sets = true, .read = rule_read_hosts,        \
           .example = "example.com")
void rule_read_hosts(const struct option_value *value);

// Reads the filter's own conditions into `target`. Returns false after an error.
bool rule_read_options(struct rule_build *rule, const struct config_option *keys, void *target);

// Reads a filter's options and rules, and returns the offset of its struct filter.
u32 filter_compile(struct stage_build *build, const struct filter_syntax *syntax, void *context);
