#include "daemon/compile/match.h"
#include "daemon/compile/stages/filter.h"
#include "daemon/compile/stages/rate.h"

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

    struct speed speed = rate_read_speed(reader, rule, "over", (struct speed){1, false});
    if (!reader->failed)
        describe_condition(builder, words, "over", over->text);
    return rate_compile(builder, rule, speed);
}

static u32 build_acl(struct stage_build *build) {
    struct rule_syntax syntax = {WORDS("over", "burst"), "every IP packet", compile_rate};
    struct filter filter = filter_start(build);
    filter_compile_rules(build, &filter, &syntax, NULL);
    return builder_add(build->builder, &filter, sizeof filter);
}

const struct stage_type acl_type = {"acl", WORDS("rules", "default"), false, build_acl};
