#include "daemon/compile/names.h"
#include "daemon/compile/stage_type.h"

static const struct metric ip_metric = {"ip_checksums_total",
                                        "IPv4 header checksums by status.",
                                        "pipelines/*/stages/*/ip/*",
                                        {"pipeline", "stage", "status"}};
static const struct metric l4_metric = {"l4_checksums_total",
                                        "TCP, UDP, ICMP and ICMPv6 checksums by status.",
                                        "pipelines/*/stages/*/l4/*",
                                        {"pipeline", "stage", "status"}};
static const struct metric fixed_metric = {"checksum_fixes_total",
                                           "Packets whose checksums were repaired.",
                                           "pipelines/*/stages/*/fixed",
                                           {"pipeline", "stage"}};

static u32 add_status_counters(struct stage_build *build, const struct metric *metric) {
    u32 first = stage_add_counter(build, metric, checksum_status_names[1]);
    for (u32 status = 2; status < CHECKSUM_END; status++)
        stage_add_counter(build, metric, checksum_status_names[status]);
    return first;
}

static u32 build_checksum(struct stage_build *build) {
    struct checksum_options options;
    options.on_bad = stage_read_action(build, "on_bad", WORDS("drop", "pass", "fix"));
    options.on_offloaded = stage_read_action(build, "on_offloaded", WORDS("fix", "pass", "drop"));
    options.ip_counters = add_status_counters(build, &ip_metric);
    options.l4_counters = add_status_counters(build, &l4_metric);
    options.fixed_counter = stage_add_counter(build, &fixed_metric, NULL);
    return builder_add(build->builder, &options, sizeof options);
}

const struct stage_type checksum_type = {"checksum", WORDS("on_bad", "on_offloaded"), false,
                                         build_checksum};
