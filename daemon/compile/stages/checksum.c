#include "daemon/compile/names.h"
#include "daemon/compile/stage_type.h"

static const struct metric ip_metric =
    STAGE_METRIC("ip_checksums_total", "IPv4 header checksums by status.", "ip/*", "status");
static const struct metric l4_metric = STAGE_METRIC(
    "l4_checksums_total", "TCP, UDP, ICMP and ICMPv6 checksums by status.", "l4/*", "status");
static const struct metric fixed_metric =
    STAGE_METRIC("checksum_fixes_total", "Packets whose checksums were repaired.", "fixed");

static const struct config_option keys[] = {
    OPTION("on_bad", "For a wrong sum.", ACTION("drop", "pass", "fix"),
           INTO(struct checksum_options, on_bad), .shown = SHOWN_ALWAYS),
    OPTION("on_offloaded", "For a sum that the sender left to its NIC.",
           ACTION("fix", "pass", "drop"), INTO(struct checksum_options, on_offloaded),
           .shown = SHOWN_ALWAYS),
    {0},
};

static u32 build_checksum(struct stage_build *build) {
    struct checksum_options options = {0};
    stage_read_options(build, keys, &options);
    options.counters.ip = stage_add_counters(build, &ip_metric, checksum_status_names + 1);
    options.counters.l4 = stage_add_counters(build, &l4_metric, checksum_status_names + 1);
    options.fixed_counter = stage_add_counter(build, &fixed_metric, NULL);
    builder_program(build->builder)->sums_payloads = true;
    if (!build->index)
        stage_pipeline(build)->first_checksum = options.counters;
    return builder_add(build->builder, &options, sizeof options);
}

const struct stage_type checksum_type = {
    .name = "checksum",
    .help = "Verifies the checksums of IPv4, TCP, UDP, ICMP and ICMPv6.",
    .options = keys,
    .build = build_checksum};
