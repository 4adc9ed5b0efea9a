#include "daemon/compile/stages/own.h"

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

// Returns -1 where the stage has no option of that name.
static int find_option(const struct gw_stage *declared, const char *name) {
    for (int i = 0; name && i < GW_MAX_OPTIONS; i++)
        if (declared->options[i].name && strcmp(declared->options[i].name, name) == 0)
            return i;
    return -1;
}

static bool check_name(const char *name, const char *const *taken, struct error *error) {
    enum { MAX_BYTES = 64 };
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_");
    if (name[0] < 'a' || name[length] || length > MAX_BYTES)
        return fail(error, "%s must be a lower-case letter, then up to %d of them, digits or '_'",
                    quoted(name).text, MAX_BYTES - 1);
    return word_index(name, taken) < 0 ||
           fail(error, "the name %s is gpuwire's own", quoted(name).text);
}

static bool check_option(const struct gw_stage *declared, int index, struct error *error) {
    const struct gw_option *option = &declared->options[index];
    if (!check_name(option->name, WORDS("enforce"), error))
        return false;
    if (find_option(declared, option->name) != index)
        return fail(error, "it is declared twice");
    u64 word_count = 0;
    while (option->words && option->words[word_count])
        word_count++;
    bool allowed = option->words
                       ? option->absent < word_count
                       : option->least <= option->absent && option->absent <= option->most;
    return allowed || fail(error, ".absent is not among the values that it allows");
}

// Stage a_b with metric c, and stage a with metric b_c, would share a name in /metrics.
static u32 count_metrics_named(const char *stage, const char *metric) {
    struct arena arena = {0};
    const char *wanted = arena_format(&arena, "%s_%s", stage, metric);
    u32 count = 0;
    for (const struct gw_own_stage *own = gw_own_stages; own->name; own++)
        for (u32 i = 0; i < GW_MAX_METRICS; i++) {
            const char *name = own->declared->metrics[i].name;
            count += name && strcmp(arena_format(&arena, "%s_%s", own->name, name), wanted) == 0;
        }
    arena_free(&arena);
    return count;
}

static bool check_label(const struct gw_stage *declared, const struct gw_metric *metric,
                        struct error *error) {
    int option = find_option(declared, metric->label_count);
    if (!metric->label || option < 0 || declared->options[option].words ||
        declared->options[option].most > GW_MAX_LABEL_VALUES)
        return fail(error, ".label needs .label_count, the name of a number option of at most %d",
                    GW_MAX_LABEL_VALUES);
    return check_name(metric->label, WORDS("pipeline", "stage", "le", "quantile"), error);
}

static bool check_metric(const struct gw_own_stage *own, const struct gw_metric *metric,
                         struct error *error) {
    if (!check_name(metric->name, WORDS("would", "rules"), error))
        return false;
    const char *last_word = strrchr(metric->name, '_');
    if (word_index(last_word ? last_word + 1 : metric->name,
                   WORDS("total", "count", "sum", "bucket")) >= 0)
        return fail(error, "Prometheus reserves the endings total, count, sum and bucket");
    if (count_metrics_named(own->name, metric->name) > 1)
        return fail(error, "another metric has the same name in /metrics");
    if (!metric->help || !*metric->help || strpbrk(metric->help, "\n\\"))
        return fail(error, ".help must be one line, without a backslash");
    return (!metric->label && !metric->label_count) || check_label(own->declared, metric, error);
}

// Checks the parts of a GW_STAGE declaration that the C compiler cannot check.
static bool check_declaration(u32 index, struct error *error) {
    const struct gw_own_stage *own = &gw_own_stages[index];
    const struct gw_stage *declared = own->declared;
    for (int i = 0; i < GW_MAX_OPTIONS; i++)
        if (declared->options[i].name && !check_option(declared, i, error))
            return fail_within(error, "%s.c declares a bad option, %s", own->name,
                               quoted(declared->options[i].name).text);
    for (int i = 0; i < GW_MAX_METRICS; i++)
        if (declared->metrics[i].name && !check_metric(own, &declared->metrics[i], error))
            return fail_within(error, "%s.c declares a bad metric, %s", own->name,
                               quoted(declared->metrics[i].name).text);
    return declared->state_bytes <= GW_MAX_STATE_BYTES ||
           fail(error, "%s.c declares %zu bytes of state; allowed: up to 1 GiB", own->name,
                declared->state_bytes);
}

static u32 build_own(struct stage_build *build) {
    struct builder *builder = build->builder;
    struct own_table table = {.index = build->kind - STAGE_KIND_COUNT};
    const struct gw_stage *declared = gw_own_stages[table.index].declared;
    struct error error;
    if (!check_declaration(table.index, &error))
        return reader_fail(builder->reader, build->options->place, "%s", error.text);

    for (u32 i = 0; i < GW_MAX_OPTIONS; i++)
        table.options[i] = declared->options[i].name ? declared->options[i].absent : 0;
    stage_read_options(build, build->type->options, &table);
    for (u32 i = 0; i < GW_MAX_METRICS; i++) {
        const struct gw_metric *metric = &declared->metrics[i];
        if (!metric->name)
            continue;
        struct gw_series *series = &table.series[i];
        series->first = VECTOR_COUNT(&builder->counters, struct sample);
        series->count =
            metric->label ? table.options[find_option(declared, metric->label_count)] : 1;
        for (u32 label = 0; label < series->count; label++)
            stage_add_counter(build, &own_types[table.index].metrics[i],
                              metric->label ? arena_format(builder->reader->arena, "%u", label)
                                            : NULL);
    }
    table.state_bytes = declared->state_bytes;
    own_state_place(builder_program(builder), &table);
    return builder_add(builder, &table, sizeof table);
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
    for (u32 i = 0; i < GW_MAX_METRICS; i++) {
        const struct gw_metric *metric = &declared->metrics[i];
        if (metric->name)
            own->metrics[i] =
                (struct metric){.name = arena_format(&own_names, "own_%s_%s%s", name, metric->name,
                                                     metric->gauge ? "" : "_total"),
                                .help = metric->help,
                                .json_path = arena_format(&own_names, "pipelines/*/stages/*/%s%s",
                                                          metric->name, metric->label ? "/*" : ""),
                                .labels = {"pipeline", "stage", metric->label},
                                .gauge = metric->gauge};
    }
    return &own->type;
}
