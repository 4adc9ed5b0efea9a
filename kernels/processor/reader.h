// Each of a reader's warps claims a burst, waits for it, and takes it through the stages.
#pragma once

#include "kernels/processor/lone.h"

// What a warp knows between its steps.
struct reading_warp {
    u32 burst; // the number of the one that it has claimed
    u32 steps;
};

// Bursts go round the readers in turn, and within a reader to whichever warp is free first. That
// spreads their loads across PCIe evenly. But readers that search differ in speed, and all packets
// would wait for the slowest, so there a burst goes to whichever warp of any reader is free first.
DEVICE u32 reader_claim_burst(struct processor *processor) {
    const struct reorder *reorder = &processor->reorder;
    u32 burst = 0;
    if (lane_is_leader() && reorder->suffix_words)
        burst = dev_atomic_add(reorder->bursts_claimed, 1);
    else if (lane_is_leader())
        burst = processor->index + block_atomic_add(&processor->tickets, 1) * reorder->readers;
    return warp_shuffle(burst, 0);
}

// Returns the burst's word, or 0 if it has not come after so many polls.
DEVICE_CALL u64 reader_poll(SHARED(const struct reorder) reorder, u32 number, u32 polls) {
    const u64 *slot = &reorder->bursts[number & reorder->mask];
    ROLLED
    for (; polls; polls--) {
        u64 word = sys_load_u64_if(lane_is_leader(), slot);
        if (warp_ballot(lane_is_leader() && word >> 32 == number + 1))
            return warp_shuffle_u64(word, 0);
    }
    return 0;
}

// Every lane of a warp calls it, and `area` is the warp's own. Returns whether its burst has come.
DEVICE bool reader_step(struct processor *processor, struct reading_warp *reader, u8 *area,
                        u32 polls) {
    u64 word = reader_poll(&processor->reorder, reader->burst, polls);
    if (!word)
        return false;
    struct burst_word burst;
    bytes_copy(&burst, &word, sizeof burst);
    if (lane_is_leader())
        block_store(&processor->steps[warp_index()], reader->steps + 1);
    if (burst.more || !lone_process(processor, burst, area))
        arrivals_process(processor, burst, area);
    reader->steps += 2;
    if (lane_is_leader())
        block_store(&processor->steps[warp_index()], reader->steps);
    reader->burst = reader_claim_burst(processor);
    return true;
}
