#include "daemon/compile/stages/filter.h"

static const struct config_option rule_keys[] = {{0}};

static u32 build_acl(struct stage_build *build) {
    struct filter_syntax syntax = {.keys = rule_keys, .subject = "every IP packet"};
    return filter_compile(build, &syntax, NULL);
}

const struct stage_type acl_type = {
    .name = "acl",
    .help = "Judges each IP packet.",
    .options = OPTION_TABLE(FILTER_OPTIONS(rule_keys)),
    .build = build_acl,
};
