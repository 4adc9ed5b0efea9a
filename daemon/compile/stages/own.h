// The control plane's half of the users' own stages. Their kinds follow the built-in ones.
#pragma once

#include "daemon/compile/stage_type.h"
#include "daemon/compile/stages/own_list.h"

// Builds the stage type of gw_own_stages[index]. Call it once for each stage.
const struct stage_type *own_type_make(u32 index);

// Returns false, with the cause, if the declaration of gw_own_stages[index] is invalid.
bool own_check_declaration(u32 index, struct error *error);

// Returns -1 where the stage has no option of that name.
int own_find_option(const struct gw_stage *declared, const char *name);
