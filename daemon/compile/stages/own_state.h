// Where each own stage's state lies in the one block that an engine holds for all of them.
//
// A place is never handed out twice, so a new stage finds zeros and a reload writes no GPU memory.
#pragma once

#include "daemon/config/spec.h"
#include "kernels/stages/own.h"

// Gives the stage the next free place.
void own_state_place(struct program *program, struct own_table *table);

// Sizes the block once all are placed, with room for stages that a reload may add.
void own_state_reserve(struct program *program);

// Before `next` takes over from `running`: gives each of its stages the place of the one with the
// same pipeline and name, or else a fresh one. Returns false if the block has no room for that.
bool own_state_inherit(struct spec *next, const struct spec *running, struct error *error);
