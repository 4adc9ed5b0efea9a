// The state that all of an engine's workers share, in the memory nearest to them. It outlasts a
// program.
#pragma once

#include "kernels/flows/table.h"

struct common_state {
    struct flow_table flows;
    u64 *rate_clocks; // MAX_RATES of them
    u8 *own_state;    // of the users' own stages
};
