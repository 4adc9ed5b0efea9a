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
        if (warp_ballot(lane_is_leader() && word >> 32 == number + 1))
            return warp_shuffle_u64(word, 0);
    }
    return 0;
}

// Every lane of a warp calls it, and `area` is the warp's own.
DEVICE void reader_take_burst(struct processor *processor, u64 word, u8 *area) {
    struct burst_word burst;
    bytes_copy(&burst, &word, sizeof burst);
    if (lane_is_leader())
        block_atomic_add(&processor->steps[warp_index()], 1);
    if (burst.more || !lone_process(processor, burst, area))
        arrivals_process(processor, burst, area);
    if (lane_is_leader())
        block_atomic_add(&processor->steps[warp_index()], 1);
}

// `claimed` is the number of the warp's burst. Returns whether that has come.
DEVICE bool reader_step(struct processor *processor, u32 *claimed, u8 *area, u32 polls) {
    u64 word = reader_poll(&processor->reorder, *claimed, polls);
    if (!word)
        return false;
    reader_take_burst(processor, word, area);
    *claimed = reader_claim_burst(processor);
    return true;
}

#if WARP_LANES > 1

// For a reader that searches. Its first warp calls this, and claims the next bursts that have come,
// at most one for each other warp. Returns their number, with their words in `batch`.
DEVICE u32 reader_claim_batch(struct processor *processor) {
    const struct reorder *reorder = &processor->reorder;
    u32 first = warp_shuffle(lane_is_leader() ? dev_load(reorder->bursts_claimed) : 0, 0);
    u32 number = first + lane_index();
    bool has_warp = lane_index() + 1 < warp_count();
    u64 word = sys_load_u64_if(has_warp, &reorder->bursts[number & reorder->mask]);
    u32 count = lowest_bit(~warp_ballot(has_warp && word >> 32 == number + 1));
    if (has_warp)
        processor->batch[lane_index()] = word;
    bool has_won = count && lane_is_leader() && dev_cas(reorder->bursts_claimed, first, first + count);
    return warp_ballot(has_won) ? count : 0;
}

#endif
