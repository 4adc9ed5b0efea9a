// The packets of a batch are judged side by side, but those of one connection must take turns.
#pragma once

#include "gpuwire/device/threads.h"
#include "kernels/flow/key.h"

enum { NO_TURN = 0xffff, TURN_LISTS = 2 * BATCH_SIZE };

struct turn {
    struct connection_key key;
    u32 found_begin, found_end; // see content_presearch
    u16 next;                   // the connection's next packet in the batch
    u16 listed_before;          // see turns_link
    bool waits;                 // it has reached a stage that needs its turn
    bool has_key;
    u16 source; // see struct lessee
    u32 now_s;  // when the packet came
};

ASSERT_SPREAD_OVER_BANKS(struct turn);

// A guess at the code that a packet's turn will run, the longest first.
enum effort {
    EFFORT_HEAD_ENDS,
    EFFORT_HELLO,
    EFFORT_HEAD_STARTS,
    EFFORT_FIRST_LINE,
    EFFORT_HOLD,
    EFFORT_LIGHT,
    EFFORT_COUNT
};

#ifdef __CUDACC__

DEVICE u32 turn_list(const struct turn *turn) {
    return (u32)(turn->key.id >> 1) % TURN_LISTS;
}

// Packets join a list by their hash, in any order, and then each finds its neighbours there. All
// threads call it, with `i` for a packet or NO_TURN. Returns whether that packet goes first.
DEVICE bool turns_link(struct turn *turns, u32 i) {
    __shared__ u32 lists[TURN_LISTS];
    FOR_EACH_THREAD(list, TURN_LISTS)
    lists[list] = NO_TURN;
    block_sync();
    bool listed = i != NO_TURN && turns[i].has_key;
    if (listed)
        turns[i].listed_before = atomicExch(&lists[turn_list(&turns[i])], i);
    block_sync();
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
    block_sync();
    return first;
}

// A warp takes as long as all of its threads' different ways together. So packets of like effort
// get neighbouring threads: light ones fill the last warps, and the others spread over the rest.
// All threads call it, with `i` for a packet or NO_TURN. Returns the packet that this thread is to
// take.
DEVICE u32 turns_deal(u32 i, u32 effort) {
    enum { WARP = 32 };
    __shared__ u32 counts[EFFORT_COUNT];
    __shared__ u16 dealt[BLOCK_THREADS];
    dealt[thread_index()] = NO_TURN;
    if (thread_index() < EFFORT_COUNT)
        counts[thread_index()] = 0;
    block_sync();
    u32 rank = i != NO_TURN ? block_atomic_add(&counts[effort], 1) : 0;
    block_sync();
    u32 heavy = 0;
    UNROLLED
    for (u32 other = 0; other < EFFORT_LIGHT; other++) {
        rank += other < effort && effort != EFFORT_LIGHT ? counts[other] : 0;
        heavy += counts[other];
    }
    u32 warps = max_u32((BLOCK_THREADS - counts[EFFORT_LIGHT]) / WARP, 1);
    u32 in_warp = min_u32(max_u32((heavy + warps - 1) / warps, 1), WARP);
    if (i != NO_TURN)
        dealt[effort == EFFORT_LIGHT ? BLOCK_THREADS - 1 - rank
                                     : rank / in_warp * WARP + rank % in_warp] = i;
    block_sync();
    return dealt[thread_index()];
}

#endif
