// Adding a flow to the table. There is always room, since a full bucket evicts one of its flows: a
// table that refused newcomers would let a flood lock everybody out.
#pragma once

#include "kernels/flow/mirror.h"

// What is over goes first. Among the living, a flood is the most numerous rank, and so evicts its
// own. Flows that have been judged go only when no other rank has more than a few.
DEVICE u32 bucket_rank_to_evict(const struct flow_bucket *bucket, u32 now_s) {
    enum { COUNT_BITS = 6, FEW = 4 };
    u64 counts = 0;
    for (u32 place = 0; place < BUCKET_FLOWS; place++)
        counts += 1ULL << COUNT_BITS * expiry_rank(dev_load(&bucket->expiries[place]), now_s);
    u32 lowest = lowest_bit(counts) / COUNT_BITS;
    if (lowest < RANK_HALF_OPEN)
        return lowest;
    u32 chosen = RANK_JUDGED;
    u32 most = FEW;
    ROLLED
    for (u32 rank = RANK_HALF_OPEN; rank < RANK_JUDGED; rank++) {
        u32 count = (counts >> COUNT_BITS * rank) % (1U << COUNT_BITS);
        chosen = count > most ? rank : chosen;
        most = max_u32(most, count);
    }
    return chosen;
}

// The flow of that rank that is nearest to its end, or BUCKET_FLOWS if another worker has just
// changed them all. Claims count whole seconds, so ties go round the bucket.
DEVICE u32 bucket_oldest(const struct flow_bucket *bucket, u32 rank, u32 now_s) {
    u32 oldest = BUCKET_FLOWS;
    int least = 0;
    ROLLED
    for (u32 i = 0; i < BUCKET_FLOWS; i++) {
        u32 place = (bucket->last_added + 1 + i) % BUCKET_FLOWS;
        u32 expiry = dev_load(&bucket->expiries[place]);
        int left = expiry_seconds_left(expiry, now_s);
        if (expiry_rank(expiry, now_s) == rank && (oldest == BUCKET_FLOWS || left < least)) {
            oldest = place;
            least = left;
        }
    }
    return oldest;
}

// Returns the place, and the rank that it was chosen for.
DEVICE u32 bucket_victim(const struct flow_bucket *bucket, u32 now_s, u32 *rank) {
    u32 free_places = 0;
    for (u32 place = 0; place < BUCKET_FLOWS; place++)
        free_places |= (u32)(expiry_rank(dev_load(&bucket->expiries[place]), now_s) == RANK_FREE)
                       << place;
    *rank = free_places ? (u32)RANK_FREE : bucket_rank_to_evict(bucket, now_s);
    return free_places ? lowest_bit(free_places) : bucket_oldest(bucket, *rank, now_s);
}

// A living flow may also have passed the start of a literal, or the end of a head whose start is
// still to come.
DEVICE bool flow_needs_tombstone(const struct flow *flow, u32 rank) {
    if (rank == RANK_FREE)
        return false;
    bool may_hold_end = flow->stream.mode == STREAM_SEARCHING && flow->reasm.extent;
    return flow_is_unsettled(flow) ||
           (rank >= RANK_HALF_OPEN && (flow->tail_length || may_hold_end));
}

DEVICE u32 flow_evict_for(const struct flow_table *table, const struct pool_user *user, u64 id,
                          u32 port, struct flow *found) {
    u32 now_s = user->now_s;
    u32 index = flow_bucket_index(table, id);
    struct flow_bucket *bucket = &table->buckets[index];
    u32 rank;
    u32 place = bucket_victim(bucket, now_s, &rank);
    if (place == BUCKET_FLOWS || !flow_take(table, index * BUCKET_FLOWS + place, found))
        return FLOW_BUSY;
    if (expiry_rank(dev_load(&bucket->expiries[place]), now_s) != rank) { // it has just been used
        flow_unlock(table, found->place);
        return FLOW_BUSY;
    }
    if (flow_needs_tombstone(found, rank)) {
        tombstones_add(&bucket->tombstones, found->id);
        mirror_tombstones(table, index, now_s);
    }
    if (flow_has_buffers(found))
        flow_release_buffers(table, user, found);
    bucket->last_added = place;
    bucket_set_tag(bucket, place, id);
    dev_store(&bucket->expiries[place], expiry_of(now_s + 1, RANK_JUDGED));
    dev_store_u64(&table->flows[found->place].flow.id, id); // for flow_is_judged
    flow_clear(found);
    found->id = id;
    found->port = port;
    return FLOW_FOUND;
}

// Why a packet wants a flow.
enum arrival {
    ARRIVAL_SYN,
    ARRIVAL_PAYLOAD,
    ARRIVAL_FIN, // which can complete a head, and so matters only to a flow that was evicted
};

// Finds or adds the flow, and locks it. FLOW_ABSENT is only for ARRIVAL_FIN.
DEVICE_CALL u32 flow_add(const struct flow_table *table, const struct pool_user *user, u64 id,
                         u32 port, enum arrival arrival, struct flow *found) {
    struct flow_bucket *bucket = &table->buckets[flow_bucket_index(table, id)];
    if (!dev_try_lock(&bucket->adding_lock, 0))
        return FLOW_BUSY;
    u32 result = flow_find(table, id, port, found);
    tombstones_age(&bucket->tombstones, user->now_s);
    bool was_evicted = arrival != ARRIVAL_SYN && tombstones_have(&bucket->tombstones, id);
    if (result == FLOW_ABSENT && (arrival != ARRIVAL_FIN || was_evicted)) {
        result = flow_evict_for(table, user, id, port, found);
        found->was_evicted = was_evicted;
    }
    dev_unlock(&bucket->adding_lock, 0);
    return result;
}
