// Keeps a reader's warps together on their way through QUIC's Initials.
//
// That code is several times larger than the instruction cache. Warps at different places in it
// evict each other's loops, and then spend most of their time on fetching instructions. Warps that
// set out together share each fetch. A barrier would not do, since a warp may have no Initial.
#pragma once

#include "gpuwire/device/threads.h"
#include "lib/short_names.h"

struct convoy {
    u32 arrived, admitted, left; // these count warps, and wrap
    u32 expected;                // a bit for each warp that has come, and may soon be back
};

// One lane of a warp calls each of these.
DEVICE void convoy_stay_away(struct convoy *convoy) {
    u32 own = 1U << warp_index();
    if (block_load(&convoy->expected) & own)
        block_atomic_add(&convoy->expected, -own);
}

// The warp that has waited longest admits all that wait, once the earlier ones have left and all
// that are expected have come. A few warps fit in the cache side by side, and need not wait.
DEVICE_CALL void convoy_join(struct convoy *convoy) {
    enum { PAUSE_NS = 200 };
    const u32 few = warp_count() / 5;
    block_atomic_or(&convoy->expected, 1U << warp_index());
    u32 ticket = block_atomic_add(&convoy->arrived, 1);
    for (u32 admitted; (int)((admitted = block_load(&convoy->admitted)) - ticket) <= 0;) {
        u32 arrived = block_load(&convoy->arrived);
        u32 expected = bit_count(block_load(&convoy->expected));
        bool all_are_here = block_load(&convoy->left) == admitted && arrived - admitted >= expected;
        if (admitted == ticket && (expected <= few || all_are_here))
            block_store(&convoy->admitted, arrived);
        else
            warp_pause(PAUSE_NS);
    }
}

// The warp must then join again or stay away, before it waits for anything.
DEVICE void convoy_leave(struct convoy *convoy) {
    block_atomic_add(&convoy->left, 1);
}
