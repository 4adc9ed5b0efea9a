#pragma once

#include "daemon/config/reader.h"

// Fails if the sizes of the pipelines' list files already show that they are over the limits, so
// that none is compiled in vain. Any other fault is left to the compiler.
void list_limits_check(struct reader *reader, const struct node *pipelines);
