// How one spec differs from the one that is running.
#pragma once

#include "daemon/config/spec.h"

// Fails, and names the change, if it needs a restart.
bool spec_may_replace(const struct spec *running, const struct spec *next, struct error *error);

// Maps each counter of the running program to the next program's counter of the same name, or to
// NO_SUCCESSOR.
u32 *spec_counter_successors(const struct spec *running, const struct spec *next);
