// The state that an engine's workers share, in their device's memory. It survives a reload.
#pragma once

#include "kernels/abi/blocks.h"
#include "kernels/abi/connection_table.h"
#include "kernels/abi/flow_table.h"
#include "kernels/abi/source_table.h"

// After a failure of the GPU, the CPU engine may be told to do less than the program says.
enum engine_mode { MODE_NORMAL, MODE_BYPASS, MODE_DROP };

struct engine_state {
    u32 mode;
    u16 workers;
    bool repeatable;   // see struct worker_config
    bool has_one_part; // each worker is one CPU thread
    struct flow_table flows;
    u64 *rate_clocks; // MAX_RATES of them
    struct source_table sources;
    struct connection_table *connections; // filled before the first program that needs it
    u8 *own_state;                        // the state of the users' own stages
    struct block_ring *block_rings;
};
