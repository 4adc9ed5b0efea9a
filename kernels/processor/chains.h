// Finds which of an owner's packets belong to one connection. Thread i has packet i, and every
// thread calls each of these.
//
// A warp finds the lanes that have the same connection at once. A hash table joins those groups
// across the warps, so a connection has at most one entry for each warp, however many packets it
// has. The groups are then linked in their order, so that a search ends at the nearest.
#pragma once

#include "kernels/batch/batch.h"

enum { CHAIN_LISTS = WORKER_THREADS, CHAIN_WORDS = WORKER_THREADS / 32 };

// For a packet: one from each of three groups of its connection, or NO_NEIGHBOUR.
struct neighbours {
    u32 first : 10, before : 10, after : 10;
};

enum { NO_NEIGHBOUR = (1 << 10) - 1 };

struct chains {
    union {
        u32 lists[CHAIN_LISTS]; // while the chains are built
        struct neighbours neighbours[WORKER_THREADS];
    };
    u32 peers[WORKER_THREADS]; // a bit for each lane in the packet's group
};

// A bit for each packet.
struct packet_set {
    u32 words[CHAIN_WORDS];
};

// A barrier must follow before other warps may use the set.
DEVICE void packet_set_fill(struct packet_set *set, bool has_own) {
    u32 word = warp_ballot(has_own);
    if (lane_is_leader())
        set->words[warp_index()] = word;
}

DEVICE u32 chain_list(const struct flow_task *task) {
    return (u32)(task->id >> 1) % CHAIN_LISTS;
}

DEVICE struct neighbours chain_find_neighbours(const struct chains *chains,
                                               const struct flow_task *tasks) {
    u32 own = thread_index();
    u64 id = tasks[own].id | 1;
    u32 first = own, after_before = 0, after = NO_NEIGHBOUR;
    ROLLED
    for (u32 i = chains->lists[chain_list(&tasks[own])]; i != NO_TASK; i = tasks[i].listed_before) {
        u32 warp = (tasks[i].id | 1) == id ? i / WARP_LANES : warp_index();
        first = warp < warp_index() ? min_u32(first, i) : first;
        after_before = warp < warp_index() ? max_u32(after_before, i + 1) : after_before;
        after = warp > warp_index() ? min_u32(after, i) : after;
    }
    return (struct neighbours){
        .first = first, .before = (after_before - 1) & NO_NEIGHBOUR, .after = after};
}

// A barrier must follow before the chains are searched.
DEVICE_CALL void chains_build(SHARED(struct chains) chains, struct burst burst) {
    u32 i = thread_index();
    FOR_EACH_THREAD (list, CHAIN_LISTS)
        chains->lists[list] = NO_TASK;
    block_sync();
    bool has_key = i < burst.count && burst.tasks[i].has_key;
    u32 peers = 1U << lane_index();
    if (warp_index() * WARP_LANES < burst.count) // a match takes a step for each distinct value
        peers = warp_match(has_key ? burst.tasks[i].id | 1 : 2 * i);
    chains->peers[i] = peers;
    if (has_key && !lane_rank(peers))
        burst.tasks[i].listed_before =
            block_atomic_exchange(&chains->lists[chain_list(&burst.tasks[i])], i);
    block_sync();
    struct neighbours neighbours = {.first = i, .before = NO_NEIGHBOUR, .after = NO_NEIGHBOUR};
    if (has_key)
        neighbours = chain_find_neighbours(chains, burst.tasks);
    block_sync();
    chains->neighbours[i] = neighbours;
}

// The functions below look among the packets of the thread's own connection that are in a set.
// Those that find a packet return NO_TASK if there is none.

DEVICE u32 group_lanes(const struct chains *chains, u32 group, const struct packet_set *among) {
    return chains->peers[group] & among->words[group / WARP_LANES];
}

DEVICE u32 chain_previous(const struct chains *chains, const struct packet_set *among) {
    u32 wanted = (1U << lane_index()) - 1;
    ROLLED
    for (u32 i = thread_index(); i != NO_NEIGHBOUR;
         i = chains->neighbours[i].before, wanted = ~0U) {
        u32 lanes = group_lanes(chains, i, among) & wanted;
        if (lanes)
            return i - i % WARP_LANES + highest_bit(lanes);
    }
    return NO_TASK;
}

// From the `wanted` lanes of packet i's group on.
DEVICE u32 chain_search(const struct chains *chains, const struct packet_set *among, u32 i,
                        u32 wanted) {
    ROLLED
    for (; i != NO_NEIGHBOUR; i = chains->neighbours[i].after, wanted = ~0U) {
        u32 lanes = group_lanes(chains, i, among) & wanted;
        if (lanes)
            return i - i % WARP_LANES + lowest_bit(lanes);
    }
    return NO_TASK;
}

DEVICE u32 chain_first(const struct chains *chains, const struct packet_set *among) {
    return chain_search(chains, among, chains->neighbours[thread_index()].first, ~0U);
}

DEVICE u32 chain_next(const struct chains *chains, const struct packet_set *among) {
    return chain_search(chains, among, thread_index(), ~1U << lane_index());
}

DEVICE bool chain_has_at_least(const struct chains *chains, const struct packet_set *among,
                               u32 least) {
    u32 count = 0;
    ROLLED
    for (u32 i = chains->neighbours[thread_index()].first; i != NO_NEIGHBOUR && count < least;
         i = chains->neighbours[i].after)
        count += bit_count(group_lanes(chains, i, among));
    return count >= least;
}
