#include "daemon/compile/stages/own.h"

#include "daemon/compile/stages/own_state.h"

// The tables made from a user's GW_STAGE declaration. They outlive every spec, like the types of
// built-in stages.
struct own_type {
    struct stage_type type;
    struct config_option options[GW_MAX_OPTIONS + 1];
    struct metric metrics[GW_MAX_METRICS];
};

static struct own_type own_types[GW_MAX_OWN_STAGES + 1];
static struct arena own_names;

void own_dispatch(u32 index, struct gw_call *call) {
    gw_own_stages[index].run(call);
}

static struct gw_series add_series(struct stage_build *build, const struct metric *metric,
                                   u32 count) {
    struct builder *builder = build->builder;
    struct gw_series series = {.first = VECTOR_COUNT(&builder->counters, struct sample),
                               .count = count};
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
        table.options[i] = declared->options[i].name ? declared->options[i].absent : 0;
    stage_read_options(build, build->type->options, &table);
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
        .name = arena_format(&own_names, "own_%s_%s%s", stage, declared->name,
                             declared->gauge ? "" : "_total"),
        .help = declared->help,
        .json_path = arena_format(&own_names, "pipelines/*/stages/*/%s%s", declared->name,
                                  declared->label ? "/*" : ""),
        .labels = {"pipeline", "stage", declared->label},
        .gauge = declared->gauge,
    };
}

const struct stage_type *own_type_make(u32 index) {
    const char *name = gw_own_stages[index].name;
    const struct gw_stage *declared = gw_own_stages[index].declared;
    struct own_type *own = &own_types[index];
    own->type = (struct stage_type){.name = name, .options = own->options, .build = build_own};
    for (u32 i = 0, count = 0; i < GW_MAX_OPTIONS; i++) {
        const struct gw_option *option = &declared->options[i];
        if (option->name)
            own->options[count++] = (struct config_option)OPTION(
                option->name, NULL, .type = option->words ? OPTION_CHOICE : OPTION_NUMBER,
                .words = option->words, .least = option->least, .most = option->most,
                INTO(struct own_table, options[i]), .shown = SHOWN_ALWAYS);
    }
    for (u32 i = 0; i < GW_MAX_METRICS; i++)
        if (declared->metrics[i].name)
            own->metrics[i] = metric_of(name, &declared->metrics[i]);
    return &own->type;
}
