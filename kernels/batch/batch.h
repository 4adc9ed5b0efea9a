// The packets that a worker handles in one step.
#pragma once

#include "kernels/flow/ordering.h"
#include "kernels/flow/table.h"

struct batch {
    struct packet packets[BATCH_SIZE];
    struct flow_task tasks[BATCH_SIZE];
    u32 sums[BATCH_SIZE]; // see batch_prefix_sum
    struct block_scratch block_scratch;
    SHARED(struct flow_copy) flow_copies; // on the GPU, one for each packet; see staging_load
};

// Turns the first `count` of `sums` into their exclusive prefix sums, and returns the total.
DEVICE u32 batch_prefix_sum(struct batch *batch, u32 count) {
    return block_prefix_sum(batch->sums, count, &batch->block_scratch);
}
