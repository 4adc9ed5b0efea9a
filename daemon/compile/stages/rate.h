// A limit in packets or bits a second, as kernels/stages/acl.h applies it.
#pragma once

#include "daemon/base/units.h"
#include "daemon/compile/stage_type.h"

// Reads `key` of `map`.
struct speed rate_read_speed(struct reader *reader, const struct node *map, const char *key,
                             struct speed absent);

// Adds a struct rate with a clock of its own and the map's `burst`, and returns its offset.
u32 rate_compile(struct builder *builder, const struct node *map, struct speed speed);
