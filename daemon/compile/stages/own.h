// The control plane's half of the users' own stages. Their kinds follow the built-in ones.
#pragma once

#include "daemon/compile/stage_type.h"
#include "daemon/compile/stages/own_list.h"

// Builds the stage type of gw_own_stages[index]. Call it once for each stage.
const struct stage_type *own_type_make(u32 index);

// An engine holds one block for the state of all these stages. An offset in it is never reused, so
// a new stage finds zeros and a reload writes no GPU memory.

// Gives the stage the next free offset.
void own_state_place(struct program *program, struct own_table *table);

// Sizes the block once all stages have an offset, with room for stages that a reload may add.
void own_state_reserve(struct program *program);

// Before `next` takes over from `running`: gives each of its stages the offset of the running stage
// with the same pipeline and name, or else a new offset. Returns false if the block has no room for
// that.
bool own_state_inherit(struct spec *next, const struct spec *running, struct error *error);
