// Opens blocks, and closes and publishes them. The caller holds the assembly's lock.
//
// Every thread of a block calls the functions that say so. The others are the leader's.
#pragma once

#include "kernels/stages/assemble/gaps.h"

DEVICE struct open_block *nth_block(struct assembler self, u32 ahead) {
    return window_block(self, self.assembly->first, ahead);
}

// It needs no lock.
DEVICE bool oldest_is_full(struct assembler self) {
    return units_in(&self.assembly->blocks[dev_load(&self.assembly->first)]) ==
           (u64)block_rows(self.options) * self.options->row_units;
}

// The blocks from the oldest up to the newest that has a packet.
DEVICE u32 blocks_begun(struct assembler self) {
    u32 count = self.options->reach;
    while (count && !units_in(nth_block(self, count - 1)))
        count--;
    return count;
}

// Opens the window's blocks, and the spare ones, as far as there are slots, and the first `needed`
// even without one.
DEVICE_CALL void window_open(struct assembler self, u32 needed) {
    for (u32 i = 0; i < self.options->reach; i++) {
        struct open_block *block = nth_block(self, i);
        if (block->in_use)
            continue;
        u32 slot = block_take_any(self.ring);
        while (slot == NO_SLOT && i < needed && block_is_worth_waiting_for(self.ring))
            slot = block_take_any(self.ring);
        if (slot == NO_SLOT && i >= needed)
            return;
        block->in_use = true;
        dev_store(&block->slot, slot);
        dev_store_u64(&block->start, self.assembly->base + i * block_ticks(self.options));
        dev_store_u64(&block->last_ns, 0);
        dev_release_fence();
        dev_atomic_add_u64(&block->gate, GATE_OPEN);
    }
}

// Lets no more writers in, and waits for those that are in. They wait for nothing.
DEVICE void block_seal(struct open_block *block) {
    if (dev_load_u64(&block->gate) & GATE_OPEN)
        dev_atomic_add_u64(&block->gate, 0 - (u64)GATE_OPEN);
    while (dev_load_u64(&block->gate) & GATE_WRITERS) {
    }
    dev_acquire_fence();
}

// Every thread calls it. It writes the mask, fills the gaps, and clears the block's state.
DEVICE void block_finish(struct assembler self, const struct open_block *block) {
    const struct assemble_options *options = self.options;
    u32 *counts = row_counts_of(self, block);
    u32 rows = block_rows(options);
    u32 slot = block->slot;
    bool fills = slot != NO_SLOT && (WARP_LANES == 1 || !gaps_fill_together(self, block));
    for (u32 first = thread_index() - lane_index(); first < rows; first += block_size()) {
        u32 row = first + lane_index();
        bool missing = row_is_missing(self, block, row);
        if (row < rows)
            dev_store(&counts[row], 0);
        if (row < rows && slot != NO_SLOT)
            block_present(self.ring, slot)[row] = !missing;
        if (missing)
            count_for_stream(self, row / options->rows, STREAM_MISSING, 1);
        u32 gaps = warp_ballot(missing);
        if (gaps && lane_is_leader())
            dev_atomic_add(&self.assembly->missing, bit_count(gaps));
        if (fills)
            rows_fill(self, slot, first, gaps);
    }
    FOR_EACH_THREAD (i, rows * options->row_words)
        counts[rows + i] = 0;
}

DEVICE void window_advance(struct assembler self, u64 blocks) {
    struct assembly *assembly = self.assembly;
    assembly->number += blocks;
    dev_store_u64(&assembly->base, assembly->base + blocks * block_ticks(self.options));
    dev_store(&assembly->first, assembly->number % self.options->reach);
}

DEVICE void oldest_publish(struct assembler self) {
    const struct assemble_options *options = self.options;
    struct assembly *assembly = self.assembly;
    struct open_block *block = nth_block(self, 0);
    u32 missing = dev_load(&assembly->missing);
    u64 last_ns = dev_load_u64(&block->last_ns);
    u32 result = missing ? TENSOR_INCOMPLETE : TENSOR_COMPLETE;
    counter_add(&self.counters[block->slot == NO_SLOT ? (u32)TENSOR_NO_FREE_BLOCK : result], 1);
    if (block->slot != NO_SLOT)
        block_publish(self.ring,
                      (struct published_block){.number = assembly->number,
                                               .position = assembly->base >> options->tick_shift,
                                               .missing = missing,
                                               .written = (block_rows(options) - missing) *
                                                          stored_row_bytes(options),
                                               .slot = block->slot});
    dev_store(&assembly->missing, 0);
    dev_atomic_add_u64(&block->gate, 0 - (units_in(block) << GATE_UNITS_SHIFT));
    block->in_use = false;
    assembly->last_ns = last_ns > assembly->last_ns ? last_ns : assembly->last_ns;
    assembly->overdue_ns = 0;
    window_advance(self, 1);
}

// Every thread calls it.
DEVICE_CALL void oldest_close(struct assembler self) {
    if (thread_is_leader()) {
        if (!nth_block(self, 0)->in_use)
            window_open(self, 1);
        block_seal(nth_block(self, 0));
    }
    block_sync();
    block_finish(self, nth_block(self, 0));
    block_sync();
    if (thread_is_leader())
        oldest_publish(self);
}

// Every thread calls it. It closes the blocks that have packets, and leaves none open.
DEVICE_CALL void window_empty(struct assembler self) {
    u32 begun = 0;
    if (thread_is_leader()) {
        for (u32 i = 0; i < self.options->reach; i++)
            block_seal(nth_block(self, i));
        begun = blocks_begun(self);
        for (u32 i = begun; i < self.options->reach; i++) {
            struct open_block *block = nth_block(self, i);
            if (block->in_use && block->slot != NO_SLOT)
                block_put_back(self.ring, block->slot);
            block->in_use = false;
        }
    }
    for (u32 i = 0; block_any(i < begun); i++)
        oldest_close(self);
}

// The time runs from the latest packet of the first block that has any, or of an earlier block.
DEVICE bool oldest_is_overdue(struct assembler self, u64 now_ns) {
    for (u32 i = 0; i < self.options->reach; i++) {
        if (!units_in(nth_block(self, i)))
            continue;
        u64 last_ns = dev_load_u64(&nth_block(self, i)->last_ns);
        last_ns = last_ns > self.assembly->last_ns ? last_ns : self.assembly->last_ns;
        return (long long)(now_ns - last_ns) >= (long long)self.options->timeout_ns;
    }
    return false;
}

// Every thread calls it, and gets whether a block has closed. With `times_out` the leader's
// `now_ns` counts.
DEVICE bool window_close_due(struct assembler self, bool times_out, u64 now_ns) {
    bool closed = false;
    while (block_any(thread_is_leader() &&
                     (oldest_is_full(self) || (times_out && oldest_is_overdue(self, now_ns))))) {
        oldest_close(self);
        closed = true;
    }
    return closed;
}
