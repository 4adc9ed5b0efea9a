// A reader that searches takes a batch of bursts at once, one for each warp but the first.
//
// Its code is several times larger than the instruction cache, and warps that set out together
// share each fetch. They also share the messages to be parsed, so that they end together. Whichever
// reader is free takes the next batch, and so no burst waits behind one that has just begun.
#pragma once

#include "kernels/processor/reader.h"

#if WARP_LANES > 1

// The first warp calls it, and claims the next bursts that have come. A barrier must follow.
DEVICE void reader_claim_batch(struct processor *processor) {
    const struct reorder *reorder = &processor->reorder;
    struct reader_batch *batch = &processor->batch;
    u32 first = warp_shuffle(lane_is_leader() ? dev_load(reorder->bursts_claimed) : 0, 0);
    u32 number = first + lane_index();
    bool has_warp = lane_index() + 1 < warp_count();
    u64 word = sys_load_u64_if(has_warp, &reorder->bursts[number & reorder->mask]);
    u32 count = lowest_bit(~warp_ballot(has_warp && burst_has_come(word, number)));
    if (has_warp)
        batch->bursts[lane_index()] = burst_word_of(word);
    if (lane_is_leader()) {
        batch->count = count && dev_cas(reorder->bursts_claimed, first, first + count) ? count : 0;
        batch->message_count = batch->messages_taken = 0;
    }
}

// The i-th burst's area. Those of the warps follow each other from `areas` on.
DEVICE u8 *batch_area(const struct processor *processor, u8 *areas, u32 i) {
    return areas + i * processor->reorder.warp_bytes;
}

DEVICE struct burst batch_burst(const struct processor *processor, u8 *areas, u32 i) {
    return burst_in(batch_area(processor, areas, i), processor->batch.bursts[i].more + 1);
}

// A lone packet has a shorter way. Just after a reload, a burst may be too large for one pass. And
// one that fills blocks may wait for earlier packets, and so for warps that are at a barrier.
DEVICE bool batch_shares_burst(const struct processor *processor, struct burst_word run) {
    const struct program *program = processor->programs[run.parity].context.program;
    return run.more && run.more < searched_burst_packets(&processor->reorder) &&
           program->searches && !program->block_ring_count;
}

// Takes the warp's burst as far as its messages, and lists those.
DEVICE_CALL void batch_begin_burst(SHARED(struct processor) processor, SHARED(u8) areas) {
    struct reader_batch *batch = &processor->batch;
    u32 own = warp_index() - 1;
    struct burst_word run = batch->bursts[own];
    u64 steady_ns = clock_steady_ns();
    reader_count_step(processor);
    arrivals_load(processor, run.seqn, run.more + 1, batch_area(processor, areas, own), true);
    struct burst burst = batch_burst(processor, areas, own);
    burst_before_ordered(&processor->programs[run.parity].context, burst, steady_ns);
    if (arrivals_find_messages(processor, run.parity, burst) >> lane_index() & 1)
        batch->messages[block_atomic_add(&batch->message_count, 1)] =
            own * WARP_LANES + lane_index();
}

DEVICE_CALL void batch_share_work(SHARED(struct processor) processor, SHARED(u8) areas) {
    u32 own = warp_index() - 1;
    arrivals_share_work(processor, processor->batch.bursts[own].parity,
                        batch_burst(processor, areas, own));
}

// Each warp takes the next of the listed messages, until none is left.
DEVICE_CALL void batch_preparse(SHARED(struct processor) processor, SHARED(u8) areas) {
    struct reader_batch *batch = &processor->batch;
    for (;;) {
        u32 ticket =
            warp_shuffle(lane_is_leader() ? block_atomic_add(&batch->messages_taken, 1) : 0, 0);
        if (ticket >= batch->message_count)
            return;
        u32 i = batch->messages[ticket] / WARP_LANES;
        stages_preparse(&processor->programs[batch->bursts[i].parity].context,
                        batch_burst(processor, areas, i), batch->messages[ticket] % WARP_LANES);
    }
}

// Every thread calls it, for a batch that is not empty.
DEVICE void reader_take_batch(struct processor *processor, u8 *areas) {
    const struct reader_batch *batch = &processor->batch;
    u32 own = warp_index() - 1;
    bool shares = own < batch->count && batch_shares_burst(processor, batch->bursts[own]);
    if (shares)
        batch_begin_burst(processor, areas);
    else if (own < batch->count)
        reader_take_burst(processor, batch->bursts[own], batch_area(processor, areas, own));
    block_sync();
    if (shares)
        batch_share_work(processor, areas);
    batch_preparse(processor, areas);
    block_sync();
    if (!shares)
        return;
    arrivals_hand_over(processor, batch->bursts[own], batch_burst(processor, areas, own), 0);
    reader_count_step(processor);
}

#endif
