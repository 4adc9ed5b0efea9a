#pragma once

#include "daemon/compile/stage_type.h"

// The built-in stage types and then the user's own, indexed by kind. NULL follows the last.
const struct stage_type *const *stage_types(void);
