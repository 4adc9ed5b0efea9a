#include "daemon/compile/host_names.h"
#include "daemon/compile/match.h"
#include "daemon/compile/stages/filter.h"

static const struct metric hello_metric = {
    "tls_hellos_total", "ClientHellos seen.", "pipelines/*/stages/*/hellos", {"pipeline", "stage"}};

static u32 compile_names(struct stage_build *build, const struct node *rule, u32 index,
                         const char **words, void *context) {
    (void)index;
    (void)context;
    struct conditions conditions = {0};
    if (node_get(rule, "sni")) {
        const char *summary;
        conditions.hosts =
            host_names_compile(build->builder, node_get(rule, "sni"), "sni", &summary);
        describe_condition(build->builder, words, "sni", summary);
    }
    return builder_add(build->builder, &conditions, sizeof conditions);
}

static u32 build_tls_filter(struct stage_build *build) {
    struct rule_syntax syntax = {WORDS("sni"), "every ClientHello", compile_names};
    struct filter filter = filter_start(build);
    filter_read_stream(build, &filter, MESSAGE_TLS, &hello_metric);
    filter_compile_rules(build, &filter, &syntax, NULL);
    return builder_add(build->builder, &filter, sizeof filter);
}

const struct stage_type tls_filter_type = {"tls_filter", WORDS(STREAM_FILTER_KEYS), false,
                                           build_tls_filter};
