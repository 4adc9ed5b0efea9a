#include "daemon/compile/stages/rule_rate.h"

#include "daemon/compile/match.h"
#include "daemon/compile/stages/shared_options.h"
#include "lib/threads.h"

static const struct metric evicted_metric =
    STAGE_METRIC("rate_evictions_total",
                 "Times that a rule with 'per' took the place of an address that had not yet "
                 "regained its whole burst.",
                 "rate_evictions/*", "rule");

struct rate_values {
    struct rate_limit limit;
    u32 scope;
    u32 ipv4_bits, ipv6_bits;
};

static const char *const scope_names[] = {[RATE_PER_SRC] = "src", [RATE_PER_DST] = "dst", NULL};

static const struct config_option prefix_options[] = {
    OPTION("ipv4", "The length of an IPv4 prefix.", NUMBER(1, 32),
           INTO(struct rate_values, ipv4_bits), .fallback = "32"),
    OPTION("ipv6", "The length of an IPv6 prefix.", NUMBER(1, 128),
           INTO(struct rate_values, ipv6_bits), .fallback = "64"),
    {0},
};

const struct config_option rule_rate_options[] = {
    OPTION("over", "Match only the excess over this rate. pps also counts a filter's messages.",
           RATE_LIMIT, INTO(struct rate_values, limit.speed), .example = "10kpps"),
    OPTION("burst",
           "How much may come at once, as a time; by default 100ms, and 6 packets or more.",
           BURST_LIMIT, INTO(struct rate_values, limit.burst_ns), .needs = WORDS("over"),
           .example = "1s"),
    OPTION("per", "Give each source, or each destination, a rate of its own.",
           .type = OPTION_CHOICE, .words = scope_names, INTO(struct rate_values, scope),
           .needs = WORDS("over")),
    OPTION("per_prefix", "The addresses within one prefix share a rate.", MAP(prefix_options),
           .needs = WORDS("per")),
    {0},
};

static u64 default_burst_ns(struct speed speed) {
    enum { USUAL_NS = 100000000, BROWSER_CONNECTIONS = 6 };
    u64 for_browser = (u64)(BROWSER_CONNECTIONS * (double)NS_PER_S / speed.per_second);
    return !speed.in_bits && for_browser > USUAL_NS ? for_browser : USUAL_NS;
}

static u64 leading_bits(u32 count) {
    return count >= 64 ? ~0ULL : ~(~0ULL >> count);
}

static u64 seed_with(u64 seed, const char *name) { // FNV-1a, over the terminator too
    do
        seed = (seed ^ (u8)*name) * 0x100000001b3ULL;
    while (*name++);
    return seed;
}

// The seed covers the limit too, since a debt under one limit means nothing under another.
static void give_each_a_clock(struct stage_build *build, const char *name,
                              const struct rate_values *values, u32 offset) {
    enum { USUAL_FRAME_BYTES = 1514 };
    u32 counter = stage_add_counter(build, &evicted_metric, name);
    struct rate *rate = BUILDER_AT(build->builder, struct rate, offset);
    const char *identity = arena_format(
        build->builder->reader->arena, "%s %s %s %llu %llu %llu %u %u %u", build->pipeline->name,
        build->names->label, name, rate->packet_cost, rate->kibibyte_cost, rate->burst,
        values->scope, values->ipv4_bits, values->ipv6_bits);
    u64 most_debt = rate->burst + rate_cost(rate, USUAL_FRAME_BYTES);
    rate->scope = values->scope;
    rate->seed = seed_with(0xcbf29ce484222325ULL, identity);
    rate->ipv4_mask = leading_bits(values->ipv4_bits) >> 32;
    rate->ipv6_mask_high = leading_bits(values->ipv6_bits);
    rate->ipv6_mask_low = leading_bits(max_u32(values->ipv6_bits, 64) - 64);
    rate->scale = 64 - __builtin_clzll(most_debt) - SCALED_BURST_BITS;
    rate->evicted_counter = counter;
}

static const char *describe_rate(struct arena *arena, const struct node *rule,
                                 const struct rate_values *values) {
    const struct node *burst = node_get(rule, "burst");
    const char *over = node_get(rule, "over")->text;
    if (burst)
        over = arena_format(arena, "%s with a burst of %s", over, burst->text);
    if (values->scope == RATE_FOR_ALL)
        return over;
    return arena_format(arena, "%s per %s (IPv4 /%u, IPv6 /%u)", over, scope_names[values->scope],
                        values->ipv4_bits, values->ipv6_bits);
}

u32 rule_rate_compile(struct stage_build *build, struct rated_rule rule) {
    struct builder *builder = build->builder;
    struct reader *reader = builder->reader;
    const struct node *over = node_get(rule.node, "over");
    struct rate_values values = {.scope = RATE_FOR_ALL};
    options_read(reader, rule.node, "a rule", rule_rate_options, &values, NULL);
    if (values.limit.speed.in_bits && rule.counts_messages)
        REFUSE_VALUE(reader, over, "over", ": %s counts messages and not bits, as in 100pps",
                     build->type->name);
    if (!over || reader->failed)
        return 0;
    if (!values.limit.burst_ns)
        values.limit.burst_ns = default_burst_ns(values.limit.speed);
    describe_condition(builder, rule.words, "over",
                       describe_rate(reader->arena, rule.node, &values));
    u32 offset = rate_compile(builder, rule.node, values.limit);
    if (values.scope != RATE_FOR_ALL && !reader->failed)
        give_each_a_clock(build, rule.name, &values, offset);
    return offset;
}
