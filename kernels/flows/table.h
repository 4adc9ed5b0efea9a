// The flow table, which all workers share. A flow is locked, worked on as a copy in the worker's
// own memory, and put back. Nothing sweeps the table: a place is free once its claim has run out.
#pragma once

#include "kernels/flows/flow.h"
#include "kernels/flows/key.h"

enum { BUCKET_FLOWS = 32, TAGS_IN_WORD = 4, RANK_BITS = 4 };

enum { MAX_FLOW_TIMEOUT_S = 24 * 3600 };

struct __attribute__((aligned(128))) flow_bucket {
    u64 tags[BUCKET_FLOWS / TAGS_IN_WORD]; // 16 bits of each flow's ID
    u32 locks;                             // a bit for each flow
    u32 adding_lock;
    // The second at which each flow times out, and below it the flow's rank.
    u32 claims[BUCKET_FLOWS] __attribute__((aligned(128)));
};

// Copied as granules, so that a GPU makes the fewest trips to it.
union __attribute__((aligned(128))) flow_line {
    struct flow flow;
    struct granule granules[sizeof(struct flow) / GRANULE_BYTES];
};

struct flow_table {
    u64 secret[2];
    FAR(struct flow_bucket) buckets; // NULL where no stage needs flows
    FAR(union flow_line) flows;
    FAR(u8) tails;         // `tail_bytes`, a power of two, for each flow
    struct granule *marks; // see mirror.h; NULL where nothing would take over
    u32 bucket_count, tail_bytes;
    struct buffer_pool pools[POOL_COUNT];
};

// It stays locked for as long as the next packet is the same flow's, in the same second.
struct flow_copy {
    struct flow flow;
    u32 now_s;
    bool locked;
};

ASSERT_SPREAD_OVER_BANKS(struct flow_copy);

enum flow_search { FLOW_FOUND, FLOW_ABSENT, FLOW_BUSY };

DEVICE u32 flow_bucket_index(const struct flow_table *table, struct connection_key key) {
    return (u64)(u32)(key.places >> key.id % 2 * 32) * table->bucket_count >> 32;
}

DEVICE u64 flow_tag(struct connection_key key) {
    return key.id >> 48 | 1;
}

DEVICE u32 claim_of(u32 until_s, u32 rank) {
    return until_s << RANK_BITS | rank;
}

// 0 once it has run out, or if the clock has been set back by over a day.
DEVICE u32 claim_seconds_left(u32 claim, u32 now_s) {
    u32 left = (claim - (now_s << RANK_BITS)) >> RANK_BITS;
    return claim && left <= 2 * MAX_FLOW_TIMEOUT_S ? left : 0;
}

DEVICE u32 claim_rank(u32 claim, u32 now_s) {
    return claim_seconds_left(claim, now_s) ? claim % (1U << RANK_BITS) : 0;
}

DEVICE u32 *flow_claim(const struct flow_table *table, const struct flow *flow) {
    return &table->buckets[flow->place / BUCKET_FLOWS].claims[flow->place % BUCKET_FLOWS];
}

DEVICE u8 *flow_tail(const struct flow_table *table, const struct flow *flow) {
    return table->tails + (u64)flow->place * table->tail_bytes;
}

// A bit for each of the word's tags that is the key's, and rarely for one more.
DEVICE u32 tags_like(u64 tags, struct connection_key key) {
    const u64 ones = 0x0001000100010001;
    u64 differing = tags ^ flow_tag(key) * ones;
    u64 equal = ((differing - ones) & ~differing) >> 15 & ones;
    u32 halves = (u32)equal | (u32)(equal >> 32) << 2;
    return (halves | halves >> 15) & 0xf;
}

DEVICE u32 bucket_candidates(const struct flow_bucket *bucket, struct connection_key key) {
    u32 places = 0;
    UNROLLED
    for (u32 i = 0; i < BUCKET_FLOWS / TAGS_IN_WORD; i += 2) {
        struct granule tags = common_load_granule(&bucket->tags[i]);
        places |= (tags_like(tags.low, key) | tags_like(tags.high, key) << TAGS_IN_WORD)
                  << i * TAGS_IN_WORD;
    }
    return places;
}

// Under the bucket's lock.
DEVICE void bucket_set_tag(struct flow_bucket *bucket, u32 place, struct connection_key key) {
    u64 *tags = &bucket->tags[place / TAGS_IN_WORD];
    u32 shift = place % TAGS_IN_WORD * 16;
    common_store_u64(tags, (common_load_u64(tags) & ~(0xffffULL << shift)) | flow_tag(key)
                                                                                 << shift);
}

DEVICE u32 bucket_live_flows(const struct flow_bucket *bucket, u32 now_s) {
    u32 count = 0;
    for (u32 place = 0; place < BUCKET_FLOWS; place++)
        count += claim_seconds_left(common_load(&bucket->claims[place]), now_s) != 0;
    return count;
}

// Clears all but what belongs to its place in the table.
DEVICE void flow_clear(struct flow *flow) {
    enum { FIRST = offsetof(struct flow, stream) };
    flow->opened = flow->established = false;
    bytes_clear_words((u8 *)flow + FIRST, sizeof *flow - FIRST);
}

DEVICE bool flow_take(const struct flow_table *table, u32 place, struct flow *copy) {
    common_prefetch(&table->flows[place]);
    if (!common_try_lock(&table->buckets[place / BUCKET_FLOWS].locks, place % BUCKET_FLOWS))
        return false;
    const union flow_line *line = &table->flows[place];
    UNROLLED
    for (u32 i = 0; i < sizeof *line / GRANULE_BYTES; i++)
        granule_unpack((u8 *)copy + i * GRANULE_BYTES, line->granules[i]);
    copy->place = place;
    return true;
}

DEVICE void flow_unlock(const struct flow_table *table, u32 place) {
    common_unlock(&table->buckets[place / BUCKET_FLOWS].locks, place % BUCKET_FLOWS);
}

DEVICE void flow_put_back(const struct flow_table *table, struct flow_copy *copy) {
    const struct flow *flow = &copy->flow;
    if (!copy->locked)
        return;
    union flow_line *line = &table->flows[flow->place];
    UNROLLED
    for (u32 i = 0; i < sizeof *line / GRANULE_BYTES; i++)
        line->granules[i] = granule_pack((const u8 *)flow + i * GRANULE_BYTES);
    flow_unlock(table, flow->place);
    copy->locked = false;
}

// A flow that is found is locked and copied.
DEVICE u32 flow_find(const struct flow_table *table, struct connection_key key, u32 port, u32 now_s,
                     struct flow *found) {
    u32 index = flow_bucket_index(table, key);
    struct flow_bucket *bucket = &table->buckets[index];
    for (u32 places = bucket_candidates(bucket, key); places; places &= places - 1) {
        u32 place = lowest_bit(places);
        if (!flow_take(table, index * BUCKET_FLOWS + place, found))
            return FLOW_BUSY;
        if (found->id == key.id && found->port == port) {
            if (!claim_seconds_left(common_load(&bucket->claims[place]), now_s))
                flow_clear(found);
            return FLOW_FOUND;
        }
        flow_unlock(table, found->place);
    }
    return FLOW_ABSENT;
}

// The place of the lowest rank, and of those the nearest to its end.
DEVICE u32 bucket_weakest(const struct flow_bucket *bucket, u32 now_s) {
    u32 least = ~0U;
    for (u32 place = 0; place < BUCKET_FLOWS; place++) {
        u32 claim = common_load(&bucket->claims[place]);
        least = min_u32(least, (claim_rank(claim, now_s) << 20 | claim_seconds_left(claim, now_s)) *
                                       BUCKET_FLOWS +
                                   place);
    }
    return least % BUCKET_FLOWS;
}

DEVICE u32 flow_displace(const struct flow_table *table, struct connection_key key, u32 port,
                         u32 now_s, u32 most_rank, struct flow *found) {
    u32 index = flow_bucket_index(table, key);
    struct flow_bucket *bucket = &table->buckets[index];
    u32 place = bucket_weakest(bucket, now_s);
    u32 claim = common_load(&bucket->claims[place]);
    if (claim_rank(claim, now_s) > most_rank)
        return FLOW_ABSENT;
    if (!flow_take(table, index * BUCKET_FLOWS + place, found))
        return FLOW_BUSY;
    if (common_load(&bucket->claims[place]) != claim) { // it has just been used
        flow_unlock(table, found->place);
        return FLOW_BUSY;
    }
    bucket_set_tag(bucket, place, key);
    common_store(&bucket->claims[place], claim_of(now_s + 1, RANK_JUDGED));
    common_store_u64(&table->flows[found->place].flow.id, key.id); // for flow_is_judged
    flow_clear(found);
    found->id = key.id;
    found->port = port;
    return FLOW_FOUND;
}

// Finds or adds the flow, at the cost of one of at most that rank. FLOW_ABSENT means no room.
DEVICE_CALL u32 flow_add(const struct flow_table *table, struct connection_key key, u32 port,
                         u32 now_s, u32 most_rank, struct flow *found) {
    struct flow_bucket *bucket = &table->buckets[flow_bucket_index(table, key)];
    if (!common_try_lock(&bucket->adding_lock, 0))
        return FLOW_BUSY;
    u32 result = flow_find(table, key, port, now_s, found);
    if (result == FLOW_ABSENT)
        result = flow_displace(table, key, port, now_s, most_rank, found);
    common_unlock(&bucket->adding_lock, 0);
    return result;
}

// Whether the flow is being judged, on whichever port. It takes no lock, and so is only a hint.
DEVICE_CALL bool flow_is_judged(const struct flow_table *table, struct connection_key key,
                                u32 now_s) {
    u32 index = flow_bucket_index(table, key);
    const struct flow_bucket *bucket = &table->buckets[index];
    for (u32 places = bucket_candidates(bucket, key); places; places &= places - 1) {
        u32 place = lowest_bit(places);
        if (common_load_u64(&table->flows[(u64)index * BUCKET_FLOWS + place].flow.id) == key.id &&
            claim_rank(common_load(&bucket->claims[place]), now_s) == RANK_JUDGED)
            return true;
    }
    return false;
}

DEVICE void flow_prefetch_bucket(const struct flow_table *table, struct connection_key key) {
    const u8 *bucket = (const u8 *)&table->buckets[flow_bucket_index(table, key)];
    for (u32 at = 0; at < sizeof(struct flow_bucket); at += 64)
        common_prefetch(bucket + at);
}

#ifndef __CUDACC__

DEVICE void flow_prefetch(const struct flow_table *table, struct connection_key key) {
    u32 index = flow_bucket_index(table, key);
    u32 places = bucket_candidates(&table->buckets[index], key);
    if (!places)
        return;
    const union flow_line *flow = &table->flows[(u64)index * BUCKET_FLOWS + lowest_bit(places)];
    __builtin_prefetch(flow, 1);
    __builtin_prefetch((const u8 *)flow + sizeof *flow / 2, 1);
}

#endif
