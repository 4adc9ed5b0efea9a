// The control plane's half of the users' own stages. Their kinds follow the built-in ones.
#pragma once

#include "daemon/compile/stages/own_list.h"
#include "daemon/compile/stages/stage_type.h"

enum { MAX_STAGE_KINDS = STAGE_KIND_COUNT + GW_MAX_OWN_STAGES };

// Built-in or own. Returns NULL from the first kind on that this program lacks.
const struct stage_type *stage_type_of(u32 kind);

// Returns false, with the cause, where that stage declares what gpuwire cannot carry out.
bool own_check_declaration(u32 index, struct error *error);

// Returns -1 where the stage has no option of that name.
int own_find_option(const struct gw_stage *declared, const char *name);
