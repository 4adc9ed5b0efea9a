// Fills the rows of a closing block that have not come whole.
//
// After an overflow of the receive ring, whole blocks are gaps. One multiprocessor writes no faster
// than a sensor can send, so a sender that filled them alone would cause the next overflow. It
// therefore cuts a large fill into chunks, which the readers' idle warps take too.
#pragma once

#include "kernels/stages/assemble/place.h"

enum { CHUNK_BYTES = 64 * 1024, LEAST_SHARED_FILL_BYTES = 4 * CHUNK_BYTES };

DEVICE u64 stored_row_bytes(const struct assemble_options *options) {
    return (u64)options->row_values * options->conversion.bytes;
}

DEVICE bool row_is_missing(struct assembler self, const struct open_block *block, u32 row) {
    return row < block_rows(self.options) &&
           dev_load(&row_counts_of(self, block)[row]) != self.options->row_units;
}

// Every lane of a warp calls it. `gaps` has a bit for each row from `first` on.
DEVICE void rows_fill(struct assembler self, u32 slot, u32 first, u32 gaps) {
    const struct assemble_options *options = self.options;
    for (; gaps; gaps &= gaps - 1)
        values_fill(block_data(self.ring, slot) +
                        (first + lowest_bit(gaps)) * stored_row_bytes(options),
                    options->row_values, options->conversion);
}

DEVICE u32 chunk_rows(const struct assemble_options *options) {
    return max_u32(min_u32(CHUNK_BYTES / stored_row_bytes(options), WARP_LANES), 1);
}

// Returns a chunk's number, counted from 1, or 0 if none is left. The block stays as it is until
// every chunk that was taken has been reported as filled.
DEVICE u32 chunk_take(struct shared_fill *fill) {
    int left = 0;
    if (lane_is_leader() && (int)dev_load(&fill->untaken) > 0)
        left = (int)dev_atomic_add(&fill->untaken, ~0U);
    return warp_shuffle(left > 0 ? left : 0, 0);
}

// Every lane of any warp may call it at any time. Returns whether it has filled anything.
DEVICE_CALL bool gaps_help_fill(struct assembler self) {
    struct shared_fill *fill = &self.assembly->fill;
    u32 rows = chunk_rows(self.options);
    u32 filled = 0;
    for (u32 chunk; (chunk = chunk_take(fill)); filled++) {
        dev_acquire_fence();
        const struct open_block *block = &self.assembly->blocks[dev_load(&fill->block)];
        u32 first = (chunk - 1) * rows;
        rows_fill(
            self, dev_load(&block->slot), first,
            warp_ballot(lane_index() < rows && row_is_missing(self, block, first + lane_index())));
    }
    warp_sync();
    if (filled && lane_is_leader()) {
        dev_release_fence();
        dev_atomic_add(&fill->unfilled, 0 - filled);
    }
    return filled;
}

// Every thread of the sender calls it, for a sealed block that has a slot. Returns false, with
// nothing done, if the gaps are too few to be worth sharing.
DEVICE bool gaps_fill_together(struct assembler self, const struct open_block *block) {
    struct shared_fill *fill = &self.assembly->fill;
    u32 rows = block_rows(self.options);
    u64 missing_units = (u64)rows * self.options->row_units - units_in(block);
    u64 most_bytes = (missing_units < rows ? missing_units : rows) * stored_row_bytes(self.options);
    if (most_bytes < LEAST_SHARED_FILL_BYTES)
        return false;
    if (thread_is_leader()) {
        u32 chunks = (rows - 1) / chunk_rows(self.options) + 1;
        dev_store(&fill->block, block - self.assembly->blocks);
        dev_store(&fill->unfilled, chunks);
        dev_release_fence();
        dev_store(&fill->untaken, chunks);
    }
    block_sync();
    gaps_help_fill(self);
    while (thread_is_leader() && dev_load(&fill->unfilled)) {
    }
    dev_acquire_fence();
    block_sync();
    return true;
}
