#include "daemon/compile/stages/stage_type.h"

#define X(name) [STAGE_##name] = &name##_type,
const struct stage_type *const stage_types[STAGE_KIND_COUNT] = {STAGES(X)};
#undef X

struct pipeline *stage_pipeline(const struct stage_build *build) {
    return &builder_program(build->builder)->pipelines[build->pipeline_index];
}

u32 stage_add_counter(struct stage_build *build, const struct metric *metric, const char *label) {
    return builder_add_counter(
        build->builder,
        (struct sample){metric, {build->pipeline->name, build->names->label, label}});
}

const char *const action_names[] = {[ACTION_PASS] = "pass",   [ACTION_DROP] = "drop",
                                    [ACTION_RESET] = "reset", [ACTION_COUNT] = "count",
                                    [ACTION_FIX] = "fix",     NULL};

u32 action_named(const char *name) {
    return (u32)word_index(name, action_names);
}

u32 stage_read_action(struct stage_build *build, const char *key, const char *const *choices) {
    const char *name =
        choices[read_choice(build->builder->reader, build->options, key, choices, 0)];
    fprintf(build->builder->plan, ", %s: %s", key, name);
    return action_named(name);
}
