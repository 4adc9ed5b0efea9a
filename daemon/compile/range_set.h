// Builds the sets of ranges that kernels/net/match.h searches.
#pragma once

#include "daemon/compile/builder.h"

// Sorts the vector's struct range, joins those that overlap, and frees it. Narrow ranges lie within
// 32 bits. Returns the set's offset.
u32 range_set_add(struct builder *builder, struct vector *vector, bool narrow);
