#include "daemon/compile/stages/own.h"

#include "daemon/compile/stages/own_state.h"

// What a declaration becomes. It outlasts every spec, like the types of built-in stages.
struct own_type {
    struct stage_type type;
    const char *keys[GW_MAX_OPTIONS + 1];
    struct metric metrics[GW_MAX_METRICS];
};

static struct own_type own_types[GW_MAX_OWN_STAGES + 1];
static struct arena own_names;

void own_dispatch(u32 index, struct gw_call *call) {
    gw_own_stages[index].run(call);
}

static u64 read_option(struct stage_build *build, const struct gw_option *option) {
    struct builder *builder = build->builder;
    if (option->words) {
        u32 index = read_choice(builder->reader, build->options, option->name, option->words,
                                (u32)option->absent);
        fprintf(builder->plan, ", %s: %s", option->name, option->words[index]);
        return index;
    }
    u64 value = read_number(builder->reader, build->options, option->name, option->least,
                            option->most, option->absent);
    fprintf(builder->plan, ", %s: %llu", option->name, value);
    return value;
}

static struct gw_series add_series(struct stage_build *build, const struct metric *metric,
                                   u32 count) {
    struct builder *builder = build->builder;
    struct gw_series series = {VECTOR_COUNT(&builder->counters, struct sample), count};
    for (u32 i = 0; i < count; i++)
        stage_add_counter(build, metric,
                          metric->labels[2] ? arena_format(builder->reader->arena, "%u", i) : NULL);
    return series;
}

static u32 build_own(struct stage_build *build) {
    struct own_table table = {.index = build->kind - STAGE_KIND_COUNT};
    const struct gw_stage *declared = gw_own_stages[table.index].declared;
    struct error error;
    if (!own_check_declaration(table.index, &error))
        return reader_fail(build->builder->reader, build->options->place, "%s", error.text);

    for (u32 i = 0; i < GW_MAX_OPTIONS; i++)
        if (declared->options[i].name)
            table.options[i] = read_option(build, &declared->options[i]);
    for (u32 i = 0; i < GW_MAX_METRICS; i++) {
        const struct gw_metric *metric = &declared->metrics[i];
        if (metric->name)
            table.series[i] = add_series(
                build, &own_types[table.index].metrics[i],
                metric->label ? table.options[own_find_option(declared, metric->label_count)] : 1);
    }
    table.state_bytes = declared->state_bytes;
    own_state_place(builder_program(build->builder), &table);
    return builder_add(build->builder, &table, sizeof table);
}

static struct metric metric_of(const char *stage, const struct gw_metric *declared) {
    return (struct metric){
        arena_format(&own_names, "own_%s_%s%s", stage, declared->name,
                     declared->gauge ? "" : "_total"),
        declared->help,
        arena_format(&own_names, "pipelines/*/stages/*/%s%s", declared->name,
                     declared->label ? "/*" : ""),
        {"pipeline", "stage", declared->label},
        declared->gauge,
    };
}

const struct stage_type *own_type_make(u32 index) {
    const char *name = gw_own_stages[index].name;
    const struct gw_stage *declared = gw_own_stages[index].declared;
    struct own_type *own = &own_types[index];
    own->type = (struct stage_type){.name = name, .keys = own->keys, .build = build_own};
    for (u32 i = 0, count = 0; i < GW_MAX_OPTIONS; i++)
        if (declared->options[i].name)
            own->keys[count++] = declared->options[i].name;
    for (u32 i = 0; i < GW_MAX_METRICS; i++)
        if (declared->metrics[i].name)
            own->metrics[i] = metric_of(name, &declared->metrics[i]);
    return &own->type;
}
