#pragma once

#include "kernels/abi/program.h"

// Has every pipeline of these ports look its packets' flows up, even one without a filter, so that
// what an earlier program blocked stays blocked. `ports` has a bit for each.
void program_keep_flows(struct program *program, u32 ports);
