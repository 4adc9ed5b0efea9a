// A reader keeps a packet that has found no open block, and tries it again, until all earlier
// packets have been retired. So the sender gets only the packets that must move the window.
//
// A sender places packets far more slowly than the readers. If it got all that are ahead of the
// window, the receive ring would overflow, and the gaps would put the next packets further ahead.
#pragma once

#include "kernels/processor/state.h"

DEVICE bool burst_is_oldest(const struct reorder *reorder, struct burst burst) {
    return (u32)sys_load_u64(&reorder->indices->progress) % (1U << SEQN_BITS) ==
           burst.tasks->seqn % (1U << SEQN_BITS);
}

// Every lane calls it. An earlier burst's warp may wait at a barrier for this one, in an owner's
// block or after a command, so there the packets go to the sender at once.
DEVICE_CALL void burst_retry_waiting(SHARED(struct processor) processor, u32 parity,
                                     struct burst burst) {
    enum { PAUSE_NS = 1000, MOST_TRIES = 2000 };
    const struct stage_context *context = &processor->programs[parity].context;
    const struct packet *own = &burst.packets[min_u32(lane_index(), burst.count - 1)];
    struct tile tile = warp_tile_of_width(tile_width_for(burst.count, WARP_LANES));
    for (u32 tries = 0; tries < MOST_TRIES && !processor_owns(processor); tries++) {
        u32 waiting = warp_ballot(assemble_may_retry(context, own));
        if (!waiting || warp_ballot(lane_is_leader() && block_load(&processor->command)))
            return;
        // This comes before the try, so that the last one sees what earlier packets have opened.
        bool is_last = warp_ballot(lane_is_leader() && burst_is_oldest(&processor->reorder, burst));
        FOR_EACH_TILE (tile, i, burst.count)
            if (waiting >> i & 1)
                assemble_retry(context, &burst.packets[i], tile);
        warp_sync();
        if (is_last)
            return;
        warp_pause(PAUSE_NS);
    }
}
