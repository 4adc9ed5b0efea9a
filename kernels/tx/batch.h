// The packets that a worker handles in one step.
#pragma once

#include "kernels/flow/ordering.h"
#include "kernels/flow/table.h"

struct batch {
    struct packet packets[BATCH_SIZE];
    struct turn turns[BATCH_SIZE];
    u32 sums[BATCH_SIZE];                 // working space for block_prefix_sum
    SHARED(struct flow_copy) flow_copies; // on the GPU, one for each packet; see staging_load
};
