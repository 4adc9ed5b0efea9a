// Limits on packets, bytes or messages a second, which all workers share.
//
// Each is the generic cell rate algorithm: a clock holds the theoretical arrival time of the next
// packet, and the debt is how far that lies ahead. An excess packet only reads the clock, so a
// flood causes no more atomics.
//
// A limit for each source keeps its clocks in a hash table. A source without debt needs no entry,
// so nothing has to expire. A new source replaces the entry of its bucket that has used the least
// of its burst. A flood of forged sources thus replaces its own entries, and not an offender's.
#pragma once

#include "kernels/abi/source_table.h"
#include "kernels/flow/key.h"

// Times are in 1/256 ns, and wrap.
enum { RATE_TICKS_IN_NS = 256 };

// A key's low bits hold its rate's `scale`. Debts that are shifted right by their scales compare
// as shares of their bursts, whichever rules they belong to.
enum { SCALE_MASK = 63, SCALED_BURST_BITS = 16, MOST_SCALED_DEBT = 1 << 28 };

enum rate_scope { RATE_PER_SRC, RATE_PER_DST, RATE_FOR_ALL };

struct rate {
    u64 packet_cost;
    u64 kibibyte_cost;
    u64 burst;
    u32 slot; // its index in `engine_state.rate_clocks`
    u32 scope;
    // The rest is for a rate for each source or destination.
    u64 seed; // tells the rule from others, and stays the same over a reload
    u64 ipv6_mask_high, ipv6_mask_low;
    u32 ipv4_mask;
    u32 scale;
    u32 evicted_counter;
};

DEVICE u64 rate_cost(const struct rate *rate, u32 length) {
    return rate->packet_cost + rate->kibibyte_cost * length / 1024;
}

// `due` is what the clock was last seen to hold. Returns false if the packet is in excess.
DEVICE bool rate_admit(const struct rate *rate, u64 *clock, u64 due, u64 now, u64 cost) {
    // Another worker may already have advanced the clock for a packet that arrived later.
    const u64 most_skew = 1000000000ULL * RATE_TICKS_IN_NS;
    // Only one compare-and-swap succeeds in each round trip to memory, which a high rate outruns.
    // An addition cannot fail. It may let in the packets that are in flight beyond the burst, but
    // they are charged, and at this cost all of a GPU's threads stay within `most_skew`.
    const u64 most_added_cost = 10000ULL * RATE_TICKS_IN_NS;
    u64 most_debt = rate->burst + rate_cost(rate, MAX_FRAME_BYTES) + most_skew;
    for (bool has_lost_race = false;; has_lost_race = true, due = dev_load_u64(clock)) {
        u64 debt = due - now <= most_debt ? due - now : 0;
        if (debt >= rate->burst)
            return false;
        if (cost <= most_added_cost && (debt || has_lost_race)) {
            dev_atomic_add_u64(clock, cost);
            return true;
        }
        if (dev_cas_u64(clock, due, now + debt + cost))
            return true;
    }
}

DEVICE_CALL bool rate_is_exceeded(const struct rate *rate, u64 *clock, u64 now_ns, u32 length) {
    return !rate_admit(rate, clock, dev_load_u64(clock), now_ns * RATE_TICKS_IN_NS,
                       rate_cost(rate, length));
}

DEVICE u64 source_key(const u64 *secret, const struct rate *rate, const struct packet *packet) {
    const struct headers *headers = &packet->headers;
    u32 at =
        rate->scope == RATE_PER_SRC ? src_address_offset(headers) : dst_address_offset(headers);
    struct flow_end address = flow_end_of(packet, at, 0);
    const u64 seeded[2] = {secret[0] ^ rate->seed, secret[1] ^ headers->ip_version};
    struct sip sip = sip_start(seeded);
    sip_take(&sip, address.high & rate->ipv6_mask_high);
    sip_take(&sip,
             address.low & (headers->ip_version == 6 ? rate->ipv6_mask_low : rate->ipv4_mask));
    return (sip_squeeze(&sip) & ~(u64)SCALE_MASK) | rate->scale;
}

// An entry's clock counts from a multiple of its key. So under a new key the old clock is far from
// any time, and means no debt, although the two words are not replaced at once. The keys themselves
// would not do, since those of one bucket share their top bits.
DEVICE u64 source_time(u64 key, u64 now_ns) {
    return key * 0x9e3779b97f4a7c15ULL + now_ns * RATE_TICKS_IN_NS;
}

struct source_place {
    struct source_entry *entry;
    struct source_entry seen;
    u32 scaled_debt;
};

// The entry with that key, or else the one to replace.
DEVICE struct source_place source_find(struct source_bucket *bucket, u64 key, u64 now_ns) {
    struct vec16 ways[SOURCE_WAYS];
    UNROLLED
    for (u32 i = 0; i < SOURCE_WAYS; i++)
        ways[i] = dev_load_vec16(&bucket->entries[i].key);
    struct source_place best = {.scaled_debt = MOST_SCALED_DEBT};
    UNROLLED
    for (u32 i = 0; i < SOURCE_WAYS; i++) {
        struct source_entry seen = {.key = ways[i].low, .clock = ways[i].high};
        u64 debt = (seen.clock - source_time(seen.key, now_ns)) >> (seen.key & SCALE_MASK);
        u32 scaled_debt = seen.key != key && debt < MOST_SCALED_DEBT ? (u32)debt : 0;
        if (seen.key == key || scaled_debt < best.scaled_debt)
            best = (struct source_place){
                .entry = &bucket->entries[i], .seen = seen, .scaled_debt = scaled_debt};
    }
    return best;
}

enum source_result { SOURCE_ADMITTED, SOURCE_ADMITTED_BY_EVICTION, SOURCE_IN_EXCESS };

DEVICE enum source_result source_admit(const struct source_table *table, const struct rate *rate,
                                       u64 key, u64 now_ns, u32 length) {
    struct source_bucket *bucket = &table->buckets[(key >> 32) * table->bucket_count >> 32];
    u64 now = source_time(key, now_ns);
    u64 cost = rate_cost(rate, length);
    struct source_place place;
    do
        place = source_find(bucket, key, now_ns);
    while (place.seen.key != key && !dev_cas_u64(&place.entry->key, place.seen.key, key));
    u64 *clock = &place.entry->clock;
    u64 due = place.seen.clock;
    if (place.seen.key != key) {
        if (dev_cas_u64(clock, due, now + cost))
            return place.scaled_debt ? SOURCE_ADMITTED_BY_EVICTION : SOURCE_ADMITTED;
        due = dev_load_u64(clock);
    }
    return rate_admit(rate, clock, due, now, cost) ? SOURCE_ADMITTED : SOURCE_IN_EXCESS;
}
