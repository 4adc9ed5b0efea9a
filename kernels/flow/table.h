// The flow table, which all workers share. A worker locks a flow, works on a copy in its shared
// memory, and writes the copy back. Nothing sweeps the table: a flow that has timed out stays, and
// can resume, until its slot is needed.
#pragma once

#include "kernels/flow/flow.h"
#include "kernels/flow/key.h"
#include "kernels/flow/saved_format.h"

enum { BUCKET_FLOWS = 32, TAGS_IN_WORD = 4, RANK_BITS = 4 };

enum { MAX_FLOW_TIMEOUT_S = 24 * 3600 };

struct __attribute__((aligned(128))) flow_bucket {
    u64 tags[BUCKET_FLOWS / TAGS_IN_WORD]; // 16 bits of each flow's ID
    u32 locks;                             // a bit for each flow
    u32 adding_lock;                       // also protects `last_added` and `tombstones`
    u32 last_added;
    struct tombstones tombstones;
    // The second at which each flow times out, and below it the flow's rank.
    u32 expiries[BUCKET_FLOWS] __attribute__((aligned(128)));
};

// A flow is copied in 16-byte units, so that a GPU needs the fewest loads and stores.
union __attribute__((aligned(128))) flow_line {
    struct flow flow;
    struct vec16 vectors[sizeof(struct flow) / VEC16_BYTES];
};

// A worker's copy of a flow, which stays locked while consecutive packets belong to that flow.
struct flow_copy {
    struct flow flow;
    bool locked;
};

ASSERT_SPREAD_OVER_BANKS(struct flow_copy);

enum flow_search { FLOW_FOUND, FLOW_ABSENT, FLOW_BUSY };

// The ID alone gives a flow's bucket, so that a saved flow can be put into a table of any size.
DEVICE u32 flow_bucket_index(const struct flow_table *table, u64 id) {
    return (u64)((u32)(id >> 1) ^ (u32)(id << 31)) * table->bucket_count >> 32;
}

DEVICE u64 flow_tag(u64 id) {
    return id >> 48 | 1;
}

DEVICE u32 expiry_of(u32 until_s, u32 rank) {
    return until_s << RANK_BITS | rank;
}

// Negative once the flow has timed out.
DEVICE int expiry_seconds_left(u32 expiry, u32 now_s) {
    return (int)(expiry - (now_s << RANK_BITS)) >> RANK_BITS;
}

DEVICE bool expiry_is_live(u32 expiry, u32 now_s) {
    return expiry && expiry_seconds_left(expiry, now_s) > 0;
}

DEVICE u32 expiry_rank(u32 expiry, u32 now_s) {
    u32 rank = expiry % (1U << RANK_BITS);
    if (expiry_is_live(expiry, now_s))
        return rank;
    return rank > RANK_HALF_OPEN ? RANK_TIMED_OUT : RANK_FREE;
}

DEVICE u32 *flow_expiry(const struct flow_table *table, const struct flow *flow) {
    return &table->buckets[flow->slot / BUCKET_FLOWS].expiries[flow->slot % BUCKET_FLOWS];
}

DEVICE struct flow_extension *flow_extension(const struct flow_table *table,
                                             const struct flow *flow) {
    return &table->extensions[flow->slot];
}

DEVICE_CALL void flow_release_buffers(const struct flow_table *table, const struct pool_user *user,
                                      struct flow *flow) {
    reasm_forget(user, &flow->reasm);
    if (flow->has_backlog)
        backlog_release(user, &flow_extension(table, flow)->backlog);
    if (flow->has_holes)
        buffer_free(user, &flow_extension(table, flow)->holes.list);
    if (flow->stream.http2)
        buffer_free(user, &flow_extension(table, flow)->http2.table);
    flow->has_backlog = flow->has_holes = false;
}

DEVICE bool flow_has_buffers(const struct flow *flow) {
    return flow->reasm.ref.word || flow->has_backlog || flow->has_holes || flow->stream.http2;
}

// Compares four 16-bit tags at once. Returns a bit for each match, and rarely a false positive.
DEVICE u32 tags_like(u64 tags, u64 id) {
    const u64 ones = 0x0001000100010001;
    u64 differing = tags ^ flow_tag(id) * ones;
    u64 equal = ((differing - ones) & ~differing) >> 15 & ones;
    u32 halves = (u32)equal | (u32)(equal >> 32) << 2;
    return (halves | halves >> 15) & 0xf;
}

DEVICE u32 bucket_candidates(const struct flow_bucket *bucket, u64 id) {
    enum { VECTORS = sizeof bucket->tags / VEC16_BYTES };
    struct vec16 tags[VECTORS];
    u32 slots = 0;
    u64 any = 0;
    UNROLLED
    for (u32 i = 0; i < VECTORS; i++) {
        tags[i] = dev_load_vec16(&bucket->tags[2 * i]);
        any |= tags[i].low | tags[i].high;
    }
    if (!any) // without this use of all loads, ptxas would wait for each before it starts the next
        return 0;
    UNROLLED
    for (u32 i = VECTORS; i-- > 0;)
        slots = slots << 2 * TAGS_IN_WORD | tags_like(tags[i].low, id) |
                tags_like(tags[i].high, id) << TAGS_IN_WORD;
    return slots;
}

// The caller holds `adding_lock`.
DEVICE void bucket_set_tag(struct flow_bucket *bucket, u32 slot, u64 id) {
    u64 *tags = &bucket->tags[slot / TAGS_IN_WORD];
    u32 shift = slot % TAGS_IN_WORD * 16;
    dev_store_u64(tags, (dev_load_u64(tags) & ~(0xffffULL << shift)) | flow_tag(id) << shift);
}

DEVICE u32 bucket_live_flows(const struct flow_bucket *bucket, u32 now_s) {
    u32 count = 0;
    for (u32 slot = 0; slot < BUCKET_FLOWS; slot++)
        count += expiry_is_live(dev_load(&bucket->expiries[slot]), now_s);
    return count;
}

// The flow must be locked.
DEVICE void flow_load(const struct flow_table *table, u32 slot, struct flow *copy) {
    enum { VECTORS = sizeof(union flow_line) / VEC16_BYTES };
    struct vec16 vectors[VECTORS];
    UNROLLED
    for (u32 i = 0; i < VECTORS; i++)
        vectors[i] = dev_load_vec16((const u64 *)&table->flows[slot].vectors[i]);
    UNROLLED
    for (u32 i = VECTORS; i-- > 0;) // the last load's first, so that all start before any wait
        vec16_unpack((u8 *)copy + i * VEC16_BYTES, vectors[i]);
    copy->slot = slot;
}

DEVICE bool flow_take(const struct flow_table *table, u32 slot, struct flow *copy) {
    dev_prefetch(&table->flows[slot]);
    if (!dev_try_lock(&table->buckets[slot / BUCKET_FLOWS].locks, slot % BUCKET_FLOWS))
        return false;
    flow_load(table, slot, copy);
    return true;
}

DEVICE void flow_unlock(const struct flow_table *table, u32 slot) {
    dev_unlock(&table->buckets[slot / BUCKET_FLOWS].locks, slot % BUCKET_FLOWS);
}

DEVICE void flow_put_back(const struct flow_table *table, struct flow_copy *copy) {
    const struct flow *flow = &copy->flow;
    if (!copy->locked)
        return;
    union flow_line *line = &table->flows[flow->slot];
    UNROLLED
    for (u32 i = 0; i < sizeof *line / VEC16_BYTES; i++)
        line->vectors[i] = vec16_pack((const u8 *)flow + i * VEC16_BYTES);
    flow_unlock(table, flow->slot);
    copy->locked = false;
}

// An out-of-line flow_put_back, for where a GPU rarely needs it.
DEVICE_CALL void flow_give_up(SHARED(const struct flow_table) table,
                              SHARED(struct flow_copy) copy) {
    flow_put_back(table, copy);
}

// A flow that is found is locked and copied.
DEVICE u32 flow_find(const struct flow_table *table, u64 id, u32 port, struct flow *found) {
    u32 index = flow_bucket_index(table, id);
    for (u32 slots = bucket_candidates(&table->buckets[index], id); slots; slots &= slots - 1) {
        if (!flow_take(table, index * BUCKET_FLOWS + lowest_bit(slots), found))
            return FLOW_BUSY;
        if (found->id == id && found->port == port)
            return FLOW_FOUND;
        flow_unlock(table, found->slot);
    }
    return FLOW_ABSENT;
}

// Like flow_find, but it tries only the first candidate, and so may miss the flow. In a loop that
// takes a lock, a GPU lets the warp's other lanes run ahead, and they are slow to meet again.
DEVICE bool flow_find_quickly(const struct flow_table *table, u64 id, u32 port,
                              struct flow *found) {
    u32 index = flow_bucket_index(table, id);
    u32 slots = bucket_candidates(&table->buckets[index], id);
    if (!slots || !flow_take(table, index * BUCKET_FLOWS + lowest_bit(slots), found))
        return false;
    if ((found->id == id) & (found->port == port))
        return true;
    flow_unlock(table, found->slot);
    return false;
}

// Whether the flow has sent a message, on any port. It takes no lock, and so is only a hint.
DEVICE_CALL bool flow_is_inspected(const struct flow_table *table, u64 id, u32 now_s) {
    u32 index = flow_bucket_index(table, id);
    const struct flow_bucket *bucket = &table->buckets[index];
    for (u32 slots = bucket_candidates(bucket, id); slots; slots &= slots - 1) {
        u32 slot = lowest_bit(slots);
        if (dev_load_u64(&table->flows[(u64)index * BUCKET_FLOWS + slot].flow.id) == id &&
            expiry_rank(dev_load(&bucket->expiries[slot]), now_s) >= RANK_BLOCKED)
            return true;
    }
    return false;
}

DEVICE void flow_prefetch_bucket(const struct flow_table *table, u64 id) {
    const u8 *bucket = (const u8 *)&table->buckets[flow_bucket_index(table, id)];
    for (u32 at = 0; at < sizeof(struct flow_bucket); at += 64)
        dev_prefetch(bucket + at);
}

#if WARP_LANES == 1

// Returns the flow that probably has this ID, which is not locked, or NULL.
DEVICE const struct flow *flow_prefetch(const struct flow_table *table, u64 id) {
    u32 index = flow_bucket_index(table, id);
    u32 slots = bucket_candidates(&table->buckets[index], id);
    if (!slots)
        return NULL;
    u64 slot = (u64)index * BUCKET_FLOWS + lowest_bit(slots);
    const struct flow *flow = &table->flows[slot].flow;
    __builtin_prefetch(flow, 1);
    __builtin_prefetch((const u8 *)flow + sizeof *flow / 2, 1);
    if (table->mirror.entries)
        __builtin_prefetch(&table->mirror.entries[slot], 1);
    return flow;
}

// Another thread may be changing the flow, so its buffer's reference is read in one load.
DEVICE void flow_prefetch_buffer(const struct flow_table *table, const struct flow *flow) {
    struct pool_user user = {.pools = table->pools};
    struct reasm_buffer reasm = {0};
    u64 word = dev_load_u64((const u64 *)&flow->reasm.ref);
    bytes_copy(&reasm.ref, &word, sizeof word);
    if (reasm.ref.word)
        reasm_prefetch(&user, &reasm);
}

#endif
