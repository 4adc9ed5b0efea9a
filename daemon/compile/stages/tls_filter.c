#include "daemon/compile/stages/filter.h"

static const struct metric hello_metric =
    STAGE_METRIC("tls_hellos_total", "ClientHellos seen.", "hellos");

static const struct config_option rule_keys[] = {HOSTS_OPTION("sni"), {0}};

static u32 build_tls_filter(struct stage_build *build) {
    struct filter_syntax syntax = {.keys = rule_keys,
                                   .subject = "every ClientHello",
                                   .seen = &hello_metric,
                                   .message = MESSAGE_TLS};
    return filter_compile(build, &syntax, NULL);
}

const struct stage_type tls_filter_type = {
    .name = "tls_filter",
    .help = "Judges ClientHellos, on any TCP port and in QUIC.",
    .options = OPTION_TABLE(STREAM_FILTER_OPTIONS(rule_keys)),
    .build = build_tls_filter,
};
