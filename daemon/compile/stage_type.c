#include "daemon/compile/stage_type.h"

struct pipeline *stage_pipeline(const struct stage_build *build) {
    return &builder_program(build->builder)->pipelines[build->pipeline_index];
}

u32 stage_add_counter(struct stage_build *build, const struct metric *metric, const char *label) {
    return builder_add_counter(
        build->builder,
        (struct sample){metric, {build->pipeline->name, build->names->label, label}});
}

u32 stage_read_action(struct stage_build *build, const char *key, const char *const *choices) {
    const char *name =
        choices[read_choice(build->builder->reader, build->options, key, choices, 0)];
    fprintf(build->builder->plan, ", %s: %s", key, name);
    return action_named(name);
}
