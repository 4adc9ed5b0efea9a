#pragma once

#include "kernels/abi/program.h"

// Makes every pipeline of these ports look up its packets' flows, even without a filter, so that
// connections blocked by an earlier program stay blocked. `ports` is a bit mask.
void program_keep_flows(struct program *program, u32 ports);
