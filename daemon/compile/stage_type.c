#include "daemon/compile/stage_type.h"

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
