#pragma once

#include "daemon/compile/stage_type.h"

extern const struct config_option schedule_keys[];
// The keys among them that fill a struct schedule_spec.
extern const struct config_option schedule_spec_options[];

// Compiles the `schedule` of a forward stage, which gives the pipeline a timed queue on that port.
void schedule_compile(struct stage_build *build, const struct node *node, u32 port);
