// The control plane's half of a stage: its options, and the table it builds from them.
#pragma once

#include "daemon/compile/builder.h"
#include "kernels/stages/all.h"

struct stage_build {
    struct builder *builder;
    const struct node *options; // its keys have been checked
    const struct pipeline_names *pipeline;
    struct stage_names *names;
    u32 pipeline_index;
    u32 index; // in its pipeline
    bool enforce;
    u32 kind;
};

struct stage_type {
    const char *name;
    const char *const *keys;
    bool decides; // always, so it ends a pipeline
    // Returns the offset of the stage's table, and goes on with its line of the plan.
    u32 (*build)(struct stage_build *build);
};

// Valid until the next addition to the program.
struct pipeline *stage_pipeline(const struct stage_build *build);

// The metric's labels are the pipeline, the stage and, unless it is NULL, `label`.
u32 stage_add_counter(struct stage_build *build, const struct metric *metric, const char *label);

// Reads one of the named actions, by default the first, and adds it to the plan.
u32 stage_read_action(struct stage_build *build, const char *key, const char *const *choices);

// Returns whether the option is there, and adds it to the plan.
bool stage_read_source_mac(struct stage_build *build, const char *key, u8 *mac);
