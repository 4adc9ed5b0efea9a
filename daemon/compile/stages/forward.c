#include "daemon/compile/stages/shared_options.h"
#include "kernels/abi/schedule.h"

static const u64 error_bounds[] = {SCHEDULE_ERROR_BOUNDS, 0};
_Static_assert(COUNT_OF(error_bounds) == SCHEDULE_ERROR_BUCKETS, "one bucket lies beyond them");

static const struct metric metrics[] = {
    [SCHEDULE_ACCEPTED] = PIPELINE_METRIC("schedule_packets_total",
                                          "Packets that were given a time.", "schedule/packets"),
    [SCHEDULE_OVERFLOW] =
        PIPELINE_METRIC("schedule_overflow_total", "Packets dropped because too many were waiting.",
                        "schedule/overflow"),
    [SCHEDULE_LATE] = PIPELINE_METRIC("schedule_late_total",
                                      "Packets that missed their time by more than the tolerance.",
                                      "schedule/late"),
    [SCHEDULE_ERRORS] = PIPELINE_METRIC(
        "schedule_error_seconds", "How long after its time a packet's descriptor was published.",
        "schedule/error", .bounds = error_bounds),
};

static u32 add_schedule_counters(struct stage_build *build) {
    u32 first = VECTOR_COUNT(&build->builder->counters, struct sample);
    for (const struct metric *metric = metrics; metric < metrics + COUNT_OF(metrics); metric++)
        for (u32 part = 0; part < (metric->bounds ? histogram_parts(metric) : 1); part++)
            builder_add_counter(
                build->builder,
                (struct sample){.metric = metric, .labels = {build->pipeline->name}, .part = part});
    return first;
}

struct schedule_values {
    struct schedule_options table;
    struct speed rate;
};

static void read_rate(const struct option_value *value) {
    struct schedule_values *values = value->target;
    double unit_ns = (values->rate.in_bits ? 8e9 : 1e9) / values->rate.per_second;
    values->table.paces_bytes = values->rate.in_bits;
    values->table.unit_cost = (u64)(unit_ns * (1 << PACE_FRACTION_BITS) + 0.5);
}

static void check_offset(const struct option_value *value) {
    const struct schedule_options *table = &((struct schedule_values *)value->target)->table;
    if (table->period_ns && table->offset_ns >= table->period_ns)
        REFUSE_VALUE(value->reader, value->node, "offset", "; it must be less than the period");
}

static const struct config_option schedule_keys[] = {
    OPTION("rate", "Pace the pipeline.", RATE("1pps", "1Gpps", "10kbit", "1000Gbit"),
           INTO(struct schedule_values, rate), .read = read_rate, .example = "1Gbit"),
    OPTION("delay", "Send this long after arrival.", DURATION("1us", "1min"),
           INTO(struct schedule_values, table.delay_ns), .example = "1ms"),
    OPTION("period", "Send on slot boundaries of TAI, this far apart.", DURATION("1us", "1min"),
           INTO(struct schedule_values, table.period_ns), .example = "500us"),
    OPTION("offset", "The time within the period, and less than it.", DURATION("0us", "1min"),
           INTO(struct schedule_values, table.offset_ns), .fallback = "0us",
           .needs = WORDS("period"), .read = check_offset, .example = "400us"),
    INCLUDE(schedule_spec_options),
    OPTION("on_late", "For a late packet.", CHOICE("send", "drop"),
           INTO(struct schedule_values, table.drops_late)),
    OPTION("tolerance", "A packet that misses its time by more than this is late.",
           DURATION("1us", "1s"), INTO(struct schedule_values, table.tolerance_ns),
           .fallback = "10us"),
    {0},
};

static u32 read_schedule_kind(struct reader *reader, const struct node *node) {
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
    return (u32)found;
}

// A schedule gives the pipeline a timed queue on the port that it forwards to.
static void read_schedule(const struct option_value *value) {
    struct stage_build *build = value->context;
    const struct node *node = value->node;
    u32 port = ((struct forward_options *)value->target)->port;
    struct builder *builder = build->builder;
    struct reader *reader = builder->reader;
    struct spec *spec = builder->spec;
    struct schedule_values values = {.table.kind = read_schedule_kind(reader, node)};
    struct schedule_spec schedule = {.pipeline = build->pipeline->name, .port = port};
    options_read(reader, node, "schedule", schedule_keys, &values, NULL);
    options_read(reader, node, "schedule", schedule_spec_options, &schedule, NULL);
    if (build->enforce && spec->schedule_count == MAX_SCHEDULES)
        reader_fail(reader, node->place, "a spec has at most %d schedules", MAX_SCHEDULES);
    if (reader->failed)
        return;

    fputs(", on a schedule", builder->plan);
    for (const char *const *key = WORDS("rate", "delay", "period", "offset", "tolerance"); *key;
         key++)
        if (node_get(node, *key))
            fprintf(builder->plan, ", %s: %s", *key, node_get(node, *key)->text);
    fprintf(builder->plan, ", limit: %u, on_late: %s", schedule.limit,
            values.table.drops_late ? "drop" : "send");
    if (!build->enforce)
        return;
    values.table.counters = add_schedule_counters(build);
    u32 offset = builder_add(builder, &values.table, sizeof values.table);
    builder_program(builder)->schedules[spec->schedule_count] = offset;
    spec->schedules[spec->schedule_count++] = schedule;
    stage_pipeline(build)->schedule = spec->schedule_count;
}

static void read_to(const struct option_value *value) {
    const struct stage_build *build = value->context;
    struct spec *spec = build->builder->spec;
    struct forward_options *options = value->target;
    options->port = read_port(value, spec);
    struct port_spec *port = &spec->ports[options->port];
    const struct port_spec *source = &spec->ports[build->pipeline->from];
    bool copies = source->driver != port->driver && !(source->in_pool && port->in_pool);
    port->is_egress = port->forwarded_to = true;
    port->copies_from |= (u32)copies << build->pipeline->from;
    fprintf(build->builder->plan, " to %s%s%s", port->name,
            copies ? " (a copy: the two drivers cannot share buffers)" : "",
            options->swap_mac ? ", swap_mac" : "");
}

static const struct config_option keys[] = {
    OPTION("to", "The name of a port.", .type = OPTION_TEXT, .required = true, .read = read_to,
           .example = "outside"),
    OPTION("src_mac", "Replaces the source address.", MAC_ADDRESS(read_source_mac),
           INTO(struct forward_options, src_mac)),
    OPTION("dst_mac", "Replaces the destination address.", MAC_ADDRESS(read_mac),
           INTO(struct forward_options, dst_mac)),
    OPTION("swap_mac", "Swap the addresses, and drop frames sent to a group.", BOOLEAN,
           INTO(struct forward_options, swap_mac)),
    OPTION("schedule", "Send at a time. It has one of rate, delay and period.", MAP(schedule_keys),
           .read = read_schedule,
           .schema = "'type': 'object', 'oneOf': [{'required': ['period']}, {'required': "
                     "['delay']}, {'required': ['rate']}]"),
    {0},
};

static u32 build_forward(struct stage_build *build) {
    struct forward_options options = {.set_src_mac = node_get(build->options, "src_mac") != NULL,
                                      .set_dst_mac = node_get(build->options, "dst_mac") != NULL};
    stage_read_options(build, keys, &options);
    u32 offset = builder_add(build->builder, &options, sizeof options);
    if (build->enforce)
        stage_pipeline(build)->forward = offset;
    return offset;
}

const struct stage_type forward_type = {.name = "forward",
                                        .help = "Sends the packet, and ends the pipeline.",
                                        .options = keys,
                                        .decides = true,
                                        .build = build_forward};
