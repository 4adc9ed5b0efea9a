// Finds a GPU's GPCs, and gives the kernel its placement; see daemon/engine/placement.h.
#pragma once

#include "daemon/engine/backend.h"
#include "kernels/abi/placement.h"

// Sets `*placement` to one in GPU memory, or to NULL if any block may run any part.
bool placement_prepare(struct backend *backend, struct placement **placement, struct error *error);
