// The packets of a batch are judged side by side, but those of one connection must take turns.
#pragma once

#include "kernels/flows/key.h"
#include "kernels/platform/lanes.h"

enum { NO_TURN = 0xffff, TURN_LISTS = 2 * BATCH_SIZE };

struct turn {
    struct connection_key key;
    u32 found_begin, found_end; // see content_presearch
    u16 next;                   // the connection's next packet in the batch
    u16 listed_before;          // see turns_link
    bool waits;                 // it has reached a stage that needs its turn
    bool has_key;
    u32 now_s; // when the packet came
};

ASSERT_SPREAD_OVER_BANKS(struct turn);

#ifdef __CUDACC__

DEVICE u32 turn_list(const struct turn *turn) {
    return (u32)(turn->key.id >> 1) % TURN_LISTS;
}

// Packets join a list by their hash, in any order, and then each finds its neighbours there. All
// lanes call it, with `i` for a packet or NO_TURN. Returns whether that packet goes first.
DEVICE bool turns_link(struct turn *turns, u32 i) {
    __shared__ u32 lists[TURN_LISTS];
    FOR_EACH_LANE (list, TURN_LISTS)
        lists[list] = NO_TURN;
    lanes_sync();
    bool listed = i != NO_TURN && turns[i].has_key;
    if (listed)
        turns[i].listed_before = atomicExch(&lists[turn_list(&turns[i])], i);
    lanes_sync();
    bool first = i != NO_TURN;
    u32 next = NO_TURN;
    for (u32 other = listed ? lists[turn_list(&turns[i])] : (u32)NO_TURN; other != NO_TURN;
         other = turns[other].listed_before) {
        if (turns[other].key.id >> 1 != turns[i].key.id >> 1)
            continue;
        first &= other >= i;
        next = other > i ? min_u32(next, other) : next;
    }
    if (i != NO_TURN)
        turns[i].next = next;
    lanes_sync();
    return first;
}

#endif
