// Each of a reader's warps claims a burst, waits for it, and takes it through the stages.
#pragma once

#include "kernels/processor/lone.h"

// Bursts go round the readers in turn, and within a reader to whichever warp is free first. That
// spreads their loads across PCIe evenly. Returns the burst's number.
DEVICE u32 reader_claim_burst(struct processor *processor) {
    u32 ticket = lane_is_leader() ? block_atomic_add(&processor->tickets, 1) : 0;
    return processor->index + warp_shuffle(ticket, 0) * processor->reorder.readers;
}

// Returns the burst's word, or 0 if it has not come after so many polls.
DEVICE_CALL u64 reader_poll(SHARED(const struct reorder) reorder, u32 number, u32 polls) {
    const u64 *slot = &reorder->bursts[number & reorder->mask];
    ROLLED
    for (; polls; polls--) {
        u64 word = sys_load_u64_if(lane_is_leader(), slot);
        if (warp_ballot(lane_is_leader() && burst_has_come(word, number)))
            return warp_shuffle_u64(word, 0);
    }
    return 0;
}

// A warp counts the start and the end of each burst; see upkeep_check_warps.
DEVICE void reader_count_step(struct processor *processor) {
    if (lane_is_leader())
        block_atomic_add(&processor->steps[warp_index()], 1);
}

// Every lane of a warp calls it, and `area` is the warp's own.
DEVICE void reader_take_burst(struct processor *processor, struct burst_word burst, u8 *area) {
    reader_count_step(processor);
    if (burst.more || !lone_process(processor, burst, area))
        arrivals_process(processor, burst, area);
    reader_count_step(processor);
}

// `claimed` is the number of the warp's burst. Returns whether that has come.
DEVICE bool reader_step(struct processor *processor, u32 *claimed, u8 *area, u32 polls) {
    u64 word = reader_poll(&processor->reorder, *claimed, polls);
    if (!word)
        return false;
    reader_take_burst(processor, burst_word_of(word), area);
    *claimed = reader_claim_burst(processor);
    return true;
}
