#include "daemon/compile/stages/filter.h"

static const struct metric hello_metric =
    STAGE_METRIC("tls_hellos_total", "ClientHellos seen.", "hellos");

static const struct config_option rule_keys[] = {HOSTS_OPTION("sni"), {0}};

static u32 build_tls_filter(struct stage_build *build) {
    struct rule_syntax syntax = {.keys = rule_keys, .subject = "every ClientHello"};
    struct filter filter = filter_start(build);
    filter_read_stream(build, &filter, MESSAGE_TLS, &hello_metric);
    filter_compile_rules(build, &filter, &syntax, NULL);
    return builder_add(build->builder, &filter, sizeof filter);
}

const struct stage_type tls_filter_type = {
    .name = "tls_filter",
    .help = "Judges ClientHellos, on any TCP port.",
    .options = OPTION_TABLE(STREAM_FILTER_OPTIONS(rule_keys)),
    .build = build_tls_filter,
};
