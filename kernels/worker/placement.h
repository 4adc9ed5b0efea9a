// A launch cannot say where its blocks are to run. So each block looks where it is, and then claims
// a part of the kind that the host wants there.
#pragma once

#include "gpuwire/device/atomics.h"
#include "kernels/abi/placement.h"

DEVICE u32 multiprocessor_index(void) {
    u32 index;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(index));
    return index % MOST_PLACED_SMS;
}

// There are as many parts as blocks that claim one, so some kind has one left.
DEVICE u32 placement_claim(struct placement *placement) {
    for (u32 kind = placement->kinds[multiprocessor_index()];;
         kind = (kind + 1) % PART_KIND_COUNT) {
        u32 part = placement->first[kind] + dev_atomic_add(&placement->claimed[kind], 1);
        if (part < placement->first[kind + 1])
            return part;
    }
}

// Every thread calls it, and gets the index of the block's configuration. `placement` may be NULL.
// `word` is in shared memory.
DEVICE u32 placement_choose_part(struct placement *placement, u32 *word) {
    if (!placement || blockIdx.x >= placement->first[PART_KIND_COUNT])
        return blockIdx.x;
    if (thread_is_leader())
        *word = placement_claim(placement);
    block_sync();
    u32 part = *word;
    block_sync();
    return part;
}
