// The host's work on the flow table: mapping it and its mirror, and filling it from an earlier one.
#pragma once

#include "daemon/engine/internal.h"

// Maps the common memory, and the mirror if the queue map wants one. Neither is touched.
bool flows_map(struct engine *engine, struct error *error);

// Where the workers find the state that they share.
struct engine_state flows_engine_state(const struct engine *engine);

// Before a program that needs flows runs. The first call makes the mirror's file, and restores what
// the queue map has saved.
bool flows_take_into_use(struct engine *engine, const struct program *program, struct error *error);

// In place of flows_map: gives `engine` the memory that engine_prepare_succession made, and has it
// restore the flows that `old` mirrored.
void flows_inherit(struct engine *engine, struct engine *old);

// After the workers' end, and the backends'.
void flows_unmap(struct engine *engine);
