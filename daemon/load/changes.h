// How one spec differs from the one that is running.
#pragma once

#include "daemon/config/spec.h"

// Fails, and names the change, if it needs a restart.
bool spec_may_replace(const struct spec *running, const struct spec *next, struct error *error);

// For each of the running program's counters, the next one's of the same name, or NO_HEIR.
u32 *spec_counter_heirs(const struct spec *running, const struct spec *next);
