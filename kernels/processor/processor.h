// The part of a worker that runs the stages. It sees the reorder buffer and the frames, and never a
// ring.
//
// A processor is a reader, which takes packets up to the ordered section, or an owner, which takes
// the packets of its flows from there on, or both. Where a worker has many, none is both, so that a
// reader's warps need not wait for each other, and their code stays in the instruction cache.
#pragma once

#include "kernels/processor/owner.h"
#include "kernels/processor/reader_batch.h"
#include "kernels/processor/upkeep.h"

// The leader calls it, on cleared state.
DEVICE_CALL void processor_begin(struct processor *processor, const struct worker_config *config) {
    control_begin(&processor->control, config);
    processor->reorder = config->reorder;
    processor->index = config->processor;
    program_begin(&processor->programs[0], config);
    program_begin(&processor->programs[1], config);
    upkeep_prepare(processor, 0);
    sys_store(&config->link->state, WORKER_RUNNING);
}

// During a reload it has two.
DEVICE bool processor_has_program(const struct processor *processor, u32 parity) {
    return parity == processor->upkeep.generation % 2 || parity == processor->upkeep.prepared % 2;
}

// Every thread calls it.
DEVICE void processor_end(struct processor *processor) {
    block_sync();
    for (u32 parity = 0; parity < 2; parity++) {
        const struct running_program *running = &processor->programs[parity];
        if (processor_has_program(processor, parity))
            FOR_EACH_THREAD (i, running->context.program->counter_count)
                program_publish_counter(running, i);
    }
    control_end(&processor->control);
}

#if WARP_LANES > 1

DEVICE u32 processor_command(struct processor *processor) {
    return warp_shuffle(lane_is_leader() ? block_load(&processor->command) : 0, 0);
}

// The filter follows the warps' areas.
DEVICE void processor_place_suffixes(struct processor *processor, u8 *area) {
    const struct reorder *reorder = &processor->reorder;
    if (!reorder->suffix_words || processor_owns(processor))
        return;
    processor->suffixes =
        (struct suffix_filter){.words = (u32 *)(area + (warp_count() - 1) * reorder->warp_bytes),
                               .count = reorder->suffix_words};
    upkeep_renew_suffixes(processor);
}

// Every thread calls it, while no warp reads.
DEVICE_CALL void processor_load_suffixes(SHARED(struct processor) processor) {
    u32 *words = (u32 *)(const u32 *)processor->suffixes.words;
    u32 count = processor->suffixes.count;
    FOR_EACH_THREAD (i, count)
        words[i] = 0;
    for (u32 parity = 0; parity < 2; parity++)
        if (processor_has_program(processor, parity))
            content_add_suffixes(processor->programs[parity].context.program, words, count);
    block_sync();
    if (thread_is_leader())
        block_store(&processor->command, WARPS_RUN);
    block_sync();
}

enum { PCIE_PAUSE_NS = 2000 };

DEVICE void reader_run_warp(struct processor *processor, u8 *area) {
    enum { POLLS_FOR_A_LOOK = 64 };
    u32 claimed = reader_claim_burst(processor);
    for (bool was_busy = true; !processor_command(processor);) {
        bool host_ends = processor->reorder.host_ends;
        was_busy = reader_step(processor, &claimed, area,
                               was_busy || host_ends ? 1 : (u32)POLLS_FOR_A_LOOK);
        if (!was_busy && lane_is_leader())
            convoy_stay_away(&processor->convoy);
        if (!was_busy && host_ends)
            warp_pause(PCIE_PAUSE_NS);
    }
    if (lane_is_leader())
        convoy_stay_away(&processor->convoy);
}

// For a reader's first warp. Returns whether it has found work.
DEVICE_CALL bool reader_keep_up(SHARED(struct processor) processor) {
    return upkeep_step(processor) ||
           stages_use_idle_warp(&processor->programs[processor->upkeep.generation % 2].context);
}

// The first warp does the upkeep, and the others read, each at its own pace.
DEVICE_CALL void processor_run_reader(SHARED(struct processor) processor, SHARED(u8) warp_area) {
    enum { UPKEEP_PAUSE_NS = 20000 };
    if (warp_index())
        reader_run_warp(processor, warp_area);
    while (!warp_index() && !processor_command(processor))
        if (!reader_keep_up(processor))
            warp_pause(UPKEEP_PAUSE_NS);
}

DEVICE_CALL void processor_run_batches(SHARED(struct processor) processor, SHARED(u8) areas) {
    while (!block_any(thread_is_leader() && block_load(&processor->command) == WARPS_STOP)) {
        if (block_any(thread_is_leader() && block_load(&processor->command)))
            processor_load_suffixes(processor);
        if (!warp_index())
            reader_claim_batch(processor);
        block_sync();
        bool is_idle = !warp_index() && !reader_keep_up(processor);
        if (processor->batch.count)
            reader_take_batch(processor, areas);
        else if (is_idle && processor->reorder.host_ends)
            warp_pause(PCIE_PAUSE_NS);
    }
}

DEVICE_CALL void processor_run_owner(SHARED(struct processor) processor, SHARED(u8) area,
                                     SHARED(u8) warp_area) {
    // In the sequencer, a warp could wait for another that has gone on to the barrier.
    bool only_one = processor->programs[0].context.program->rdma_ring;
    bool reads = processor_reads(processor) && (only_one ? warp_index() == 1 : warp_index() > 0);
    u32 claimed = reads ? reader_claim_burst(processor) : 0;
    do {
        owner_step(processor, area, processor_area_bytes(&processor->reorder));
        block_sync();
        if (reads)
            reader_step(processor, &claimed, warp_area, 1);
        else if (warp_index() == 0)
            upkeep_step(processor);
    } while (!block_any(thread_is_leader() && block_load(&processor->command)));
}

// Every thread of the block calls it. `memory` is its shared memory, which is cleared.
DEVICE void processor_run(const struct worker_config *config, u8 *memory) {
    struct processor *processor = (struct processor *)(memory + PROCESSOR_OFFSET);
    u8 *area = memory + PROCESSOR_BYTES;
    if (thread_is_leader()) {
        processor_begin(processor, config);
        processor_place_suffixes(processor, area);
    }
    block_sync();
    u8 *warp_area = area + (max_u32(warp_index(), 1) - 1) * processor->reorder.warp_bytes;
    if (processor_owns(processor))
        processor_run_owner(processor, area, warp_area);
    else if (processor->reorder.suffix_words)
        processor_run_batches(processor, area);
    else
        processor_run_reader(processor, warp_area);
    processor_end(processor);
}

#endif
