#include "daemon/compile/stages/schedule.h"

#include "daemon/base/units.h"
#include "kernels/abi/schedule_options.h"

enum { DEFAULT_LIMIT = 4096, MOST_LIMIT = 1 << 18, DEFAULT_TOLERANCE_NS = 10000 };

static const u64 error_bounds[] = {SCHEDULE_ERROR_BOUNDS, 0};
_Static_assert(COUNT_OF(error_bounds) == SCHEDULE_ERROR_BUCKETS, "one bucket lies beyond them");

static const struct metric metrics[] = {
    [SCHEDULE_ACCEPTED] = {"schedule_packets_total",
                           "Packets that were given a time.",
                           "pipelines/*/schedule/packets",
                           {"pipeline"}},
    [SCHEDULE_OVERFLOW] = {"schedule_overflow_total",
                           "Packets dropped because too many were waiting.",
                           "pipelines/*/schedule/overflow",
                           {"pipeline"}},
    [SCHEDULE_LATE] = {"schedule_late_total",
                       "Packets that missed their time by more than the tolerance.",
                       "pipelines/*/schedule/late",
                       {"pipeline"}},
    [SCHEDULE_ERRORS] = {"schedule_error_seconds",
                         "How long after its time a packet's descriptor was published.",
                         "pipelines/*/schedule/error",
                         {"pipeline"},
                         .bounds = error_bounds},
};

static u32 add_counters(struct stage_build *build) {
    u32 first = VECTOR_COUNT(&build->builder->counters, struct sample);
    for (const struct metric *metric = metrics; metric < metrics + COUNT_OF(metrics); metric++)
        for (u32 part = 0; part < (metric->bounds ? histogram_parts(metric) : 1); part++)
            builder_add_counter(build->builder,
                                (struct sample){metric, {build->pipeline->name}, .part = part});
    return first;
}

static void read_rate(struct reader *reader, const struct node *node,
                      struct schedule_options *options) {
    struct speed speed;
    const char *text = read_text(reader, node, "rate");
    if (!text)
        return;
    if (!parse_speed(text, &speed) || speed.per_second < (speed.in_bits ? 1e4 : 1) ||
        speed.per_second > (speed.in_bits ? 1e12 : 1e9)) {
        reader_fail(reader, node->place,
                    "rate cannot be %s; allowed: 1pps to 1Gpps, or 10kbit to 1000Gbit",
                    quoted(text).text);
        return;
    }
    double unit_ns = (speed.in_bits ? 8e9 : 1e9) / speed.per_second;
    options->paces_bytes = speed.in_bits;
    options->unit_cost = (u64)(unit_ns * (1 << PACE_FRACTION_BITS) + 0.5);
}

static u32 read_kind(struct reader *reader, const struct node *node) {
    static const char *const names[] = {
        [SCHEDULE_RATE] = "rate", [SCHEDULE_DELAY] = "delay", [SCHEDULE_PERIOD] = "period"};
    int found = -1;
    for (int kind = 0; kind < (int)COUNT_OF(names); kind++) {
        const struct node *key = node_key(node, names[kind]);
        if (key && found >= 0)
            reader_fail(reader, key->place, "a schedule cannot have both '%s' and '%s'",
                        names[found], names[kind]);
        found = key ? kind : found;
    }
    if (found < 0)
        reader_fail(reader, node->place, "a schedule needs one of 'rate', 'delay' or 'period'");
    if (found != SCHEDULE_PERIOD && node_key(node, "offset"))
        reader_fail(reader, node_key(node, "offset")->place, "offset needs 'period' beside it");
    return (u32)found;
}

static struct schedule_options read_options(struct reader *reader, const struct node *node) {
    struct schedule_options options = {.kind = read_kind(reader, node)};
    read_rate(reader, node_get(node, "rate"), &options);
    options.delay_ns = read_duration(reader, node, "delay", "1us", "1min", 0);
    options.period_ns = read_duration(reader, node, "period", "1us", "1min", 0);
    options.offset_ns = read_duration(reader, node, "offset", "0us", "1min", 0);
    options.tolerance_ns =
        read_duration(reader, node, "tolerance", "1us", "1s", DEFAULT_TOLERANCE_NS);
    options.drops_late = read_choice(reader, node, "on_late", WORDS("send", "drop"), 0);
    if (options.offset_ns && options.offset_ns >= options.period_ns)
        reader_fail(reader, node_get(node, "offset")->place,
                    "offset cannot be %s; it must be less than the period",
                    quoted(node_get(node, "offset")->text).text);
    return options;
}

void schedule_compile(struct stage_build *build, u32 port) {
    struct builder *builder = build->builder;
    struct reader *reader = builder->reader;
    struct spec *spec = builder->spec;
    const struct node *node = node_get(build->options, "schedule");
    if (!node)
        return;
    read_keys(reader, node, "schedule",
              WORDS("rate", "delay", "period", "offset", "limit", "on_late", "tolerance"), NULL);
    if (reader->failed)
        return;
    struct schedule_options options = read_options(reader, node);
    u32 limit = read_number(reader, node, "limit", 1, MOST_LIMIT, DEFAULT_LIMIT);
    if (build->enforce && spec->schedule_count == MAX_SCHEDULES)
        reader_fail(reader, node->place, "a spec has at most %d schedules", MAX_SCHEDULES);
    if (reader->failed)
        return;

    fputs(", on a schedule", builder->plan);
    for (const char *const *key = WORDS("rate", "delay", "period", "offset", "tolerance"); *key;
         key++)
        if (node_get(node, *key))
            fprintf(builder->plan, ", %s: %s", *key, node_get(node, *key)->text);
    fprintf(builder->plan, ", limit: %u, on_late: %s", limit, options.drops_late ? "drop" : "send");
    if (!build->enforce)
        return;
    options.counters = add_counters(build);
    u32 offset = builder_add(builder, &options, sizeof options);
    builder_program(builder)->schedules[spec->schedule_count] = offset;
    spec->schedules[spec->schedule_count++] =
        (struct schedule_spec){build->pipeline->name, port, limit};
    stage_pipeline(build)->schedule = spec->schedule_count;
}
