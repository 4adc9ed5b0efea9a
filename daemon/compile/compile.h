#pragma once

#include "daemon/config/spec.h"

// Compiles the pipelines into spec->program, with its counters and plan. The ports must be read.
void program_compile(struct reader *reader, struct spec *spec, const struct node *pipelines);
