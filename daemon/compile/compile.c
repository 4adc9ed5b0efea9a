#include "daemon/compile/compile.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/memory_guard.h"
#include "daemon/compile/datagrams.h"
#include "daemon/compile/match.h"
#include "daemon/compile/names.h"
#include "daemon/compile/rule_lists.h"
#include "kernels/net/ethernet.h"
#include "kernels/proto/protocols.h"
#include "lib/threads.h"

#define METRIC(metric, help_text, path, label)                                          \
    {                                                                                   \
        .name = (metric), .help = (help_text), .json_path = (path), .labels = { label } \
    }
#define PORT_METRIC(metric, help_text, path) METRIC(metric, help_text, "ports/*/" path, "port")

static const struct metric verdict_metric =
    METRIC("packets_total", "Packets by what became of them.", "packets/*", "verdict");
static const struct metric reason_metric =
    METRIC("drops_total", "Dropped packets by reason.", "drops/*", "reason");
static const struct metric pipeline_metric =
    PIPELINE_METRIC("pipeline_packets_total", "Packets that a pipeline took.", "packets");
static const struct metric unseen_metric = {
    .name = "unseen_total",
    .help = "Times that a pipeline's filters met traffic that they cannot read, by kind.",
    .json_path = "pipelines/*/unseen/*",
    .labels = {"pipeline", "kind"}};
static const struct metric would_metric =
    STAGE_METRIC("stage_would_total", "Packets that a dry run would have decided.", "would");
static const struct metric port_metrics[PORT_COUNTER_COUNT] = {
    [PORT_RECEIVED] = PORT_METRIC("port_received_packets_total", "Packets received.", "received"),
    [PORT_RECEIVED_BYTES] =
        PORT_METRIC("port_received_bytes_total", "Bytes received.", "received_bytes"),
    [PORT_SENT] = PORT_METRIC("port_sent_packets_total", "Packets put on a send ring.", "sent"),
    [PORT_SENT_BYTES] =
        PORT_METRIC("port_sent_bytes_total", "Bytes put on a send ring.", "sent_bytes"),
    [PORT_UNMATCHED] =
        PORT_METRIC("port_unmatched_packets_total", "Packets that no pipeline took.", "unmatched"),
    [PORT_RESETS] = PORT_METRIC("port_resets_total", "TCP resets put on a send ring.", "resets"),
};

static u32 add_counter(struct builder *builder, const struct metric *metric, const char *label) {
    return builder_add_counter(builder, (struct sample){.metric = metric, .labels = {label}});
}

static void add_fixed_counters(struct builder *builder) {
    for (u32 verdict = 1; verdict < VERDICT_END; verdict++)
        add_counter(builder, &verdict_metric, verdict_count_names[verdict]);
    for (u32 reason = 1; reason < REASON_END; reason++)
        add_counter(builder, &reason_metric, reason_names[reason]);
    for (u32 port = 0; port < builder->spec->port_count; port++) {
        builder_program(builder)->ports[port].counters =
            VECTOR_COUNT(&builder->counters, struct sample);
        for (u32 i = 0; i < PORT_COUNTER_COUNT; i++)
            add_counter(builder, &port_metrics[i], builder->spec->ports[port].name);
    }
}

// All of a pipeline but its stages.
struct pipeline_head {
    const char *name;
    u32 from;
    struct pipeline table;
    const char *conditions; // the match in words, for the plan
};

static void check_name(const struct option_value *value) {
    const struct spec *spec = ((struct builder *)value->context)->spec;
    for (u32 i = 0; i < spec->pipeline_count; i++)
        if (strcmp(spec->pipelines[i].name, value->node->text) == 0)
            reader_fail(value->reader, value->node->place, "two pipelines are named '%s'",
                        value->node->text);
}

static void read_from(const struct option_value *value) {
    const struct spec *spec = ((struct builder *)value->context)->spec;
    struct pipeline_head *head = value->target;
    head->from = read_port(value, spec);
    if (spec->ports[head->from].takes_all)
        reader_warn(value->reader, value->map->place,
                    "pipeline '%s' is never reached: an earlier one takes everything from '%s'",
                    head->name, spec->ports[head->from].name);
}

static void read_match(const struct option_value *value) {
    struct pipeline_head *head = value->target;
    head->table.match = match_compile(value->context, value->node, &head->conditions);
}

const struct config_option pipeline_options[] = {
    OPTION("name", "Unique. It appears in verdicts and metrics.", .type = OPTION_NAME,
           INTO(struct pipeline_head, name), .required = true, .read = check_name,
           .example = "inbound"),
    OPTION("from", "The name of the port that it takes packets from.", .type = OPTION_TEXT,
           .required = true, .read = read_from, .example = "outside"),
    OPTION("match", "Which packets; by default all. Keys combine with AND.", MAP(match_options),
           .read = read_match),
    OPTION("on_malformed", "For a malformed packet that it takes.", CHOICE("drop", "pass"),
           INTO(struct pipeline_head, table.pass_malformed)),
    OPTION("stages", "A list that ends in forward, drop or assemble.",
           LIST_OF(OPTION("stage", NULL, .schema = "'$ref': '#/definitions/stage'")), .least = 1,
           .most = MAX_STAGES, .required = true, .example = "['drop']"),
    {0},
};

const struct config_option stage_options[] = {
    OPTION("enforce", ENFORCE_HELP, BOOLEAN, INTO(struct stage_build, enforce), .fallback = "true"),
    {0},
};

// Adds a pipeline without its stages, and returns its match in words.
static const char *compile_head(struct builder *builder, const struct node *node) {
    struct spec *spec = builder->spec;
    struct pipeline_head head = {.conditions = ""};
    options_check_keys(builder->reader, node, "a pipeline", pipeline_options);
    options_read(builder->reader, node, "a pipeline", pipeline_options, &head, builder);

    u32 index = spec->pipeline_count++;
    spec->pipelines[index] = (struct pipeline_names){.name = head.name, .from = head.from};
    spec->ports[head.from].takes_all |= !head.table.match;
    head.table.pass_malformed |= spec->ports[head.from].passive;
    head.table.counter = add_counter(builder, &pipeline_metric, head.name);
    builder_program(builder)->pipelines[index] = head.table;
    struct program_port *from = &builder_program(builder)->ports[head.from];
    from->pipelines[from->pipeline_count++] = index;
    return head.conditions;
}

struct pipeline *stage_pipeline(const struct stage_build *build) {
    return &builder_program(build->builder)->pipelines[build->pipeline_index];
}

u32 stage_add_counter(struct stage_build *build, const struct metric *metric, const char *label) {
    return builder_add_counter(
        build->builder,
        (struct sample){.metric = metric,
                        .labels = {build->pipeline->name, build->names->label, label}});
}

u32 stage_add_counters(struct stage_build *build, const struct metric *metric,
                       const char *const *labels) {
    u32 first = stage_add_counter(build, metric, *labels);
    while (*++labels)
        stage_add_counter(build, metric, *labels);
    return first;
}

bool stage_read_options(struct stage_build *build, const struct config_option *table,
                        void *target) {
    struct builder *builder = build->builder;
    options_read(builder->reader, build->options, build->type->name, table, target, build);
    options_describe(table, build->options, target, builder->plan);
    return !builder->reader->failed;
}

// A stage is written as its name, or as a map from its name to its options.
static int read_stage_kind(struct builder *builder, const struct node *node,
                           const struct node **options) {
    struct reader *reader = builder->reader;
    u32 count = 0;
    while (builder->stage_types[count])
        count++;
    const char *names[count + 1];
    for (u32 kind = 0; kind <= count; kind++)
        names[kind] = kind < count ? builder->stage_types[kind]->name : NULL;

    const struct node *name = node;
    *options = NULL;
    if (node->kind == NODE_MAP && node->count > 1) {
        reader_fail(reader, node->keys[1]->place,
                    "%s stands beside %s; indent an option further, or start a new stage with '- '",
                    quoted(node->keys[1]->text).text, quoted(node->keys[0]->text).text);
    } else if (node->kind == NODE_MAP && node->count == 1) {
        name = node->keys[0];
        *options = node->items[0];
    }
    const char *text = read_text(reader, name, "a stage");
    int kind = text ? word_index(text, names) : -1;
    if (text && kind < 0)
        reader_fail(reader, name->place, "unknown stage %s; %sallowed: %s", quoted(text).text,
                    suggestion(text, names).text, alternatives(names).text);
    return kind;
}

// The second stage of a kind in a pipeline is "kind_2", so that its counters have their own names.
static const char *stage_label(struct builder *builder, const struct stage *stages, u32 index) {
    u32 ordinal = 1;
    for (u32 i = 0; i < index; i++)
        ordinal += stages[i].kind == stages[index].kind;
    const char *name = builder->stage_types[stages[index].kind]->name;
    return ordinal == 1 ? name : arena_format(builder->reader->arena, "%s_%u", name, ordinal);
}

static bool judges_packets(const struct stage_type *type) {
    return (type->options && option_find(type->options, "rules")) ||
           strcmp(type->name, "checksum") == 0;
}

// Returns whether the stage ends the pipeline.
static bool compile_stage(struct builder *builder, struct pipeline_names *pipeline,
                          struct stage *stages, u32 index, const struct node *node) {
    struct reader *reader = builder->reader;
    struct stage *stage = &stages[index];
    const struct node *options;
    int kind = read_stage_kind(builder, node, &options);
    if (kind < 0)
        return false;
    const struct stage_type *type = builder->stage_types[kind];
    struct node no_options = {.kind = NODE_EMPTY, .place = node->place};
    struct stage_build build = {.builder = builder,
                                .type = type,
                                .kind = kind,
                                .options = options ? options : &no_options,
                                .pipeline = pipeline,
                                .names = &pipeline->stages[index],
                                .pipeline_index = pipeline - builder->spec->pipelines,
                                .index = index,
                                .earlier = index ? stage - 1 : NULL};
    options_check_keys(reader, options, type->name,
                       OPTION_TABLE(INCLUDE(type->options), INCLUDE(stage_options)));
    options_read(reader, options, type->name, stage_options, &build, NULL);
    build.enforce &= !(builder->spec->ports[pipeline->from].passive && judges_packets(type));
    *stage = (struct stage){.kind = kind, .enforce = build.enforce};
    build.names->label = stage_label(builder, stages, index);
    stage->would_counter = stage_add_counter(&build, &would_metric, NULL);
    fprintf(builder->plan, "  %u. %s%s", index + 1, type->name, stage->enforce ? "" : " (dry run)");
    if (!reader->failed && type->build)
        stage->options = type->build(&build);
    rule_lists_add_stage(&build);
    fputc('\n', builder->plan);
    return type->decides && stage->enforce;
}

static u32 add_unseen_counters(struct builder *builder, const char *pipeline) {
    u32 first = VECTOR_COUNT(&builder->counters, struct sample);
#define X(constant, name)        \
    builder_add_counter(builder, \
                        (struct sample){.metric = &unseen_metric, .labels = {pipeline, name}});
    UNSEEN_KINDS(X)
#undef X
    return first;
}

static bool filters_pass_by_default(const struct builder *builder, const struct stage *stages,
                                    u32 bits) {
    for (; bits; bits &= bits - 1) {
        u32 options = stages[lowest_bit(bits)].options;
        if (action_drops(BUILDER_AT(builder, struct filter, options)->default_action))
            return false;
    }
    return true;
}

// It takes no message that another filter's `on_other` would drop. Nor may a reader judge one that
// a stage between the filters could still change.
static void allow_fast_path(const struct builder *builder, const struct stage *stages,
                            struct pipeline *pipeline) {
    pipeline->has_only_filters =
        bit_count(pipeline->flow_stages) == pipeline->ordered_end - pipeline->ordered_begin;
    if (!pipeline->has_only_filters || !pipeline->stream_filters[MESSAGE_UNKNOWN])
        return;
    for (u32 kind = MESSAGE_HTTP; kind <= MESSAGE_TLS; kind++) {
        u32 filters = pipeline->stream_filters[kind];
        if (pipeline->drops_other && !(filters & pipeline->enforces))
            continue;
        pipeline->passing_kinds |= filters_pass_by_default(builder, stages, filters) << kind;
        pipeline->usual_bytes[kind] = min_u32(pipeline->max_head[kind] - 1, SMALL_BUFFER_BYTES);
    }
}

static void compile_stages(struct builder *builder, u32 index, const struct node *pipeline) {
    struct reader *reader = builder->reader;
    struct pipeline_names *names = &builder->spec->pipelines[index];
    const struct node *list = node_get(pipeline, "stages");
    u32 count = read_list(reader, list, "stages");
    if (count > MAX_STAGES)
        reader_fail(reader, list->place, "a pipeline has at most %d stages, but this one has %u",
                    MAX_STAGES, count);

    struct stage stages[MAX_STAGES] = {0};
    bool ended = false;
    for (u32 i = 0; i < count && !reader->failed; i++) {
        if (ended)
            reader_fail(reader, list->items[i]->place,
                        "no stage can follow %s, which ends a pipeline",
                        names->stages[i - 1].label);
        else
            ended = compile_stage(builder, names, stages, i, list->items[i]);
    }
    if (reader->failed)
        return;
    if (!ended)
        reader_fail(
            reader, count ? list->items[count - 1]->place : list->place,
            "pipeline '%s' must end in forward or drop, or in assemble, and not as a dry run",
            names->name);
    u32 offset = builder_add(builder, stages, count * sizeof *stages);
    struct pipeline *compiled = &builder_program(builder)->pipelines[index];
    compiled->stages = (struct table){.offset = offset, .count = count};
    if (!compiled->flow_stages) {
        compiled->ordered_begin = compiled->ordered_end = count;
    } else if (!reader->failed) {
        compiled->unseen_counters = add_unseen_counters(builder, names->name);
        allow_fast_path(builder, stages, compiled);
        datagrams_compile(builder, index);
    }
}

static void compile_pipelines(struct builder *builder, const struct node *pipelines) {
    struct reader *reader = builder->reader;
    struct spec *spec = builder->spec;
    u32 count = read_list(reader, pipelines, "pipelines");
    if (count == 0 || count > MAX_PIPELINES)
        reader_fail(reader, pipelines->place, "a spec has 1 to %d pipelines, but this one has %u",
                    MAX_PIPELINES, count);

    // The matches go first, so that the XDP program needs only the start of the tables.
    const char *matches[MAX_PIPELINES] = {0};
    for (u32 i = 0; i < count && !reader->failed; i++)
        matches[i] = compile_head(builder, pipelines->items[i]);
    spec->steering_bytes = builder->bytes.length;

    for (u32 i = 0; i < count && !reader->failed; i++) {
        fprintf(builder->plan, "pipeline %s: from %s, %s%s\n", spec->pipelines[i].name,
                spec->ports[spec->pipelines[i].from].name, *matches[i] ? matches[i] : "everything",
                builder_program(builder)->pipelines[i].pass_malformed ? ", malformed packets too"
                                                                      : "");
        compile_stages(builder, i, pipelines->items[i]);
    }
}

static void find_only_pipelines(struct program *program) {
    for (struct program_port *port = program->ports; port < program->ports + MAX_PORTS; port++)
        if (port->pipeline_count && !program->pipelines[port->pipelines[0]].match)
            port->only_pipeline = port->pipelines[0] + 1;
}

// With `state` in any pipeline, every `forward` follows the connections.
static void find_plain_forwards(struct program *program) {
    for (u32 i = 0; i < MAX_PIPELINES && !program->connection_counters; i++) {
        struct pipeline *pipeline = &program->pipelines[i];
        const struct forward_options *options =
            PROGRAM_AT(program, struct forward_options, pipeline->forward);
        if (pipeline->forward && !forward_rewrites(options))
            pipeline->plain_egress = options->port + 1;
    }
}

struct plan_text {
    FILE *stream; // NULL once it is closed
    char *text;
    size_t length;
};

static void discard_plan(void *context) {
    struct plan_text *plan = context;
    if (plan->stream)
        fclose(plan->stream);
    free(plan->text);
}

// Messages are noted only by the filters that read them.
static void prepare_audit(struct builder *builder) {
    static const struct {
        enum audit_event event;
        enum message_kind kind;
        const char *filter;
    } needs[] = {{AUDIT_HTTP, MESSAGE_HTTP, "http_filter"},
                 {AUDIT_TLS, MESSAGE_TLS, "tls_filter"},
                 {AUDIT_QUIC, MESSAGE_TLS, "tls_filter"},
                 {AUDIT_DNS, MESSAGE_DNS, "dns_filter"}};
    const struct taps_spec *taps = &builder->spec->taps;
    struct program *program = builder_program(builder);
    program->noted_details |= taps->audit_format == AUDIT_FORMAT_EVE ? DETAIL_HTTP_HEADS : 0;
    for (size_t i = 0; i < COUNT_OF(needs) && !builder->reader->failed; i++) {
        bool is_read = false;
        for (u32 pipeline = 0; pipeline < MAX_PIPELINES; pipeline++)
            is_read |= program->pipelines[pipeline].stream_filters[needs[i].kind] != 0;
        if (!is_read && taps->named_events >> needs[i].event & 1)
            reader_warn(builder->reader, taps->events_place,
                        "the event '%s' needs the stage %s, which may be without rules",
                        audit_event_names[needs[i].event], needs[i].filter);
    }
}

void program_compile(struct reader *reader, struct spec *spec, const struct node *pipelines,
                     const struct stage_type *const *stage_types) {
    struct plan_text plan = {0};
    plan.stream = open_memstream(&plan.text, &plan.length);
    if (!plan.stream)
        memory_exhausted();
    struct cleanup cleanup = {.run = discard_plan, .context = &plan};
    cleanup_push(&cleanup);
    struct builder builder = {
        .reader = reader, .spec = spec, .stage_types = stage_types, .plan = plan.stream};
    builder_add(&builder, NULL, sizeof(struct program));
    builder_program(&builder)->flow_capacity = spec->flows;
    builder_program(&builder)->flow_timeout_s = spec->flow_timeout_ns / NS_PER_S;
    add_fixed_counters(&builder);
    rule_lists_begin(&builder);
    compile_pipelines(&builder, pipelines);
    reader->keeper = NULL;
    find_only_pipelines(builder_program(&builder));
    find_plain_forwards(builder_program(&builder));
    prepare_audit(&builder);
    describe_audit(&spec->taps, builder.plan);
    builder_program(&builder)->size = builder.bytes.length;
    builder_program(&builder)->counter_count = VECTOR_COUNT(&builder.counters, struct sample);

    vector_free(&builder.name_sets);
    fclose(plan.stream);
    plan.stream = NULL;
    spec->plan = arena_adopt(reader->arena, plan.text);
    cleanup_pop(&cleanup);
    spec->program = arena_adopt(reader->arena, builder.bytes.data);
    spec->counters = arena_adopt(reader->arena, builder.counters.data);
}

void program_keep_flows(struct program *program, u32 ports) {
    program->flow_ports |= ports;
    for (u32 port = 0; port < MAX_PORTS; port++) {
        for (u32 i = 0; ports >> port & 1 && i < program->ports[port].pipeline_count; i++) {
            struct pipeline *pipeline = &program->pipelines[program->ports[port].pipelines[i]];
            if (!pipeline->flow_stages && pipeline->forward)
                pipeline->ordered_begin = pipeline->ordered_end = pipeline->stages.count - 1;
        }
    }
    program->needs_flows = program->flow_ports != 0;
}
