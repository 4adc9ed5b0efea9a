// The host's work on the flow table: mapping it and its mirror, and filling it from an earlier one.
#pragma once

#include "daemon/engine/internal.h"

// Maps the mirror, if the queue map wants one. For a program with flows it also makes its file.
bool flows_prepare_mirror(struct engine *engine, struct error *error);

// Maps the workers' shared state, without touching it.
bool flows_map(struct engine *engine, struct error *error);

// Where the workers find the state that they share.
struct engine_state flows_engine_state(const struct engine *engine);

// Call it before running a program that needs flows. The first call restores any saved flows, and
// publishes the mirror's file.
bool flows_take_into_use(struct engine *engine, const struct program *program, struct error *error);

// In place of flows_map: gives `engine` the memory that engine_prepare_succession made, and has it
// restore the flows that `old` mirrored.
void flows_inherit(struct engine *engine, struct engine *old);

// Call it after the workers have stopped and the backends are closed.
void flows_unmap(struct engine *engine);
