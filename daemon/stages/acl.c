#include "daemon/base/threads.h"
#include "daemon/base/units.h"
#include "daemon/program/match.h"
#include "daemon/stages/filter.h"

static struct speed read_speed(struct reader *reader, const struct node *node) {
    struct speed speed = {1, false};
    const char *text = read_text(reader, node, "over");
    if (!text || (parse_speed(text, &speed) && speed.per_second >= (speed.in_bits ? 1e3 : 0.01) &&
                  speed.per_second <= (speed.in_bits ? 1e13 : 1e9)))
        return speed;
    reader_fail(reader, node->place,
                "over cannot be %s; allowed: 0.01pps to 1Gpps, or 1kbit to 10000Gbit",
                quoted(text).text);
    return (struct speed){1, false};
}

static u32 compile_rate(struct stage_build *build, const struct node *rule, u32 index,
                        const char **words, void *context) {
    (void)index;
    (void)context;
    struct builder *builder = build->builder;
    struct reader *reader = builder->reader;
    const struct node *over = node_get(rule, "over");
    if (!over && node_get(rule, "burst"))
        reader_fail(reader, node_key(rule, "burst")->place, "burst needs 'over' beside it");
    if (!over)
        return 0;

    struct speed speed = read_speed(reader, over);
    double cost = (double)NS_PER_S * RATE_TICKS_IN_NS / speed.per_second;
    struct rate rate = {.slot = builder_program(builder)->rate_count++};
    rate.burst =
        RATE_TICKS_IN_NS * read_duration(reader, rule, "burst", "1us", "1h", 100 * NS_PER_MS);
    if (speed.in_bits)
        rate.kibibyte_cost = (u64)(cost * 8 * 1024 + 0.5);
    else
        rate.packet_cost = (u64)(cost + 0.5);
    if (rate.slot == MAX_RATES)
        reader_fail(reader, over->place, "a spec has at most %d rules with 'over'", MAX_RATES);
    if (!reader->failed)
        describe_condition(builder, words, "over", over->text);
    return builder_add(builder, &rate, sizeof rate);
}

static u32 build_acl(struct stage_build *build) {
    struct rule_syntax syntax = {WORDS("over", "burst"), "every IP packet", compile_rate};
    struct filter filter = filter_start(build);
    filter_compile_rules(build, &filter, &syntax, NULL);
    return builder_add(build->builder, &filter, sizeof filter);
}

const struct stage_type acl_type = {"acl", WORDS("rules", "default"), false, build_acl};
