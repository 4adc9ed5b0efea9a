// The packets that a worker handles in one step.
#pragma once

#include "kernels/flows/table.h"
#include "kernels/flows/turn.h"

struct batch {
    struct packet packets[BATCH_SIZE];
    struct turn turns[BATCH_SIZE];
    u32 sums[BATCH_SIZE];               // working space for lanes_prefix_sum
    NEAR(struct flow_copy) flow_copies; // on the GPU, one for each packet; see staging_load
};
