// Allocates the state of the users' own stages within the one block that an engine holds for them.
//
// An offset is never reused, so a new stage finds zeros and a reload writes no GPU memory.
#pragma once

#include "daemon/config/spec.h"
#include "kernels/stages/own.h"

// Gives the stage the next free offset.
void own_state_place(struct program *program, struct own_table *table);

// Sizes the block once all stages have an offset, with room for stages that a reload may add.
void own_state_reserve(struct program *program);

// Before `next` takes over from `running`: gives each of its stages the offset of the running stage
// with the same pipeline and name, or else a new offset. Returns false if the block has no room for
// that.
bool own_state_inherit(struct spec *next, const struct spec *running, struct error *error);
