// The host's work on the flow table: mapping it, counting it, and carrying it over to a successor.
#pragma once

#include "daemon/engine/backend.h"

// Maps the common memory, and the mirror if there is a sentinel. Neither is touched.
bool flows_map(struct engine *engine, struct error *error);

// Before a program with a filter runs.
bool flows_take_into_use(struct engine *engine, struct error *error);

// Gives `engine` the memory that engine_prepare_succession made, with the flows that `old`
// mirrored.
void flows_inherit(struct engine *engine, struct engine *old);

// After the workers' end, and the backends'.
void flows_unmap(struct engine *engine);
