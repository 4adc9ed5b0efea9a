#pragma once

#include "daemon/compile/stage_type.h"

extern const struct config_option pipeline_options[];
// The keys that every stage has.
extern const struct config_option stage_options[];

// Compiles the pipelines into spec->program, with its counters and plan. The ports must have been
// read.
void program_compile(struct reader *reader, struct spec *spec, const struct node *pipelines,
                     const struct stage_type *const *stage_types);

// Makes every pipeline of these ports look up its packets' flows, even without a filter, so that
// connections blocked by an earlier program stay blocked. `ports` is a bit mask.
void program_keep_flows(struct program *program, u32 ports);
