#pragma once

#include "daemon/config/reader.h"

// Fails if the sizes of the pipelines' list files already show that they are over the limits, so
// that no time is spent compiling them. Any other error is left to the compiler.
void list_limits_check(struct reader *reader, const struct node *pipelines);
