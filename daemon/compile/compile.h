#pragma once

#include "daemon/compile/stage_type.h"

// Compiles the pipelines into spec->program, with its counters and plan. The ports must be read.
void program_compile(struct reader *reader, struct spec *spec, const struct node *pipelines,
                     const struct stage_type *const *stage_types);
