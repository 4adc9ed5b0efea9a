#include "daemon/compile/stages/filter.h"

static const struct metric hello_metric = {
    "tls_hellos_total", "ClientHellos seen.", "pipelines/*/stages/*/hellos", {"pipeline", "stage"}};

static const struct config_option rule_keys[] = {HOSTS_OPTION("sni"), {0}};

static u32 compile_names(struct rule_build *rule) {
    struct conditions conditions = {0};
    rule_read_options(rule, rule_keys, &conditions);
    return builder_add(rule->builder, &conditions, sizeof conditions);
}

static u32 build_tls_filter(struct stage_build *build) {
    struct rule_syntax syntax = {
        .keys = rule_keys, .subject = "every ClientHello", .compile = compile_names};
    struct filter filter = filter_start(build);
    filter_read_stream(build, &filter, MESSAGE_TLS, &hello_metric);
    filter_compile_rules(build, &filter, &syntax, NULL);
    return builder_add(build->builder, &filter, sizeof filter);
}

const struct stage_type tls_filter_type = {.name = "tls_filter",
                                           .help = "Judges ClientHellos, on any TCP port.",
                                           .options =
                                               OPTION_TABLE(STREAM_FILTER_OPTIONS(rule_keys)),
                                           .build = build_tls_filter};
