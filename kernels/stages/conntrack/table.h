// A hash table of connections that any thread may read or change without a lock.
//
// All that changes about a connection, other than TCP's windows, is one word. A key may lie in
// either of two buckets, and goes to the emptier, so that none overflows while the table is half
// full. An entry that has timed out is simply free.
#pragma once

#include "kernels/abi/connection_table.h"

// An entry's flags. The lowest two bits choose its timeouts.
enum {
    CT_TCP,
    CT_UDP,
    CT_BRIEF,   // an ICMP query, or a datagram in fragments
    CT_LASTING, // any other protocol, or a pair of addresses
    CT_KIND = 3,
    CT_SWAPPED = 1 << 2, // the lowest bit of the hash, for the packets of the end that opened it
    CT_REPLIED = 1 << 3,
    CT_ASSURED = 1 << 4,  // both ends have shown that they hear each other
    CT_OPENED = 1 << 5,   // by a SYN, and not picked up in mid-stream
    CT_ANSWERED = 1 << 6, // that SYN
    CT_SIMULTANEOUS = 1 << 7,
    CT_REOPENING = 1 << 8, // another SYN has come, from an end that may have restarted
    CT_FIN = 1 << 9,       // and the next bit, for side 1
    CT_BOTH_FINS = 3 * CT_FIN,
    CT_CLOSED = 1 << 11,
    CT_RESET = 1 << 12,
    CT_DOUBTED = 1 << 13, // the receiver may ignore that reset
};

// A status word holds the time of the last packet, the flags, and a tag from the key. The tag ties
// the status to its key, as the two words cannot be replaced at once.
enum { CT_TICK_SHIFT = 20, CT_TIME_BITS = 38, CT_TAG_SHIFT = 52 };
enum { CT_TICKS_IN_S = 1000000000 / (1 << CT_TICK_SHIFT) + 1, CT_NO_SLOT = 0x7fffffff };

// The table, at the time of one packet.
struct ct_call {
    GLOBAL(const struct connection_table) table;
    u64 now; // in ticks
};

DEVICE u64 ct_status(u64 key, u32 flags, u64 time) {
    return key >> 1 << CT_TAG_SHIFT | (u64)flags << CT_TIME_BITS | time % (1ULL << CT_TIME_BITS);
}

DEVICE u32 ct_flags(u64 status) {
    return status % (1ULL << CT_TAG_SHIFT) >> CT_TIME_BITS;
}

DEVICE bool ct_has_tag_of(u64 status, u64 key) {
    return status >> CT_TAG_SHIFT == ct_status(key, 0, 0) >> CT_TAG_SHIFT;
}

// Another thread may have stored the time of a packet that arrived later.
DEVICE u64 ct_age(u64 status, u64 now) {
    enum { MOST_SKEW = 60 * CT_TICKS_IN_S };
    u64 age = (now + MOST_SKEW - status) % (1ULL << CT_TIME_BITS);
    return age > MOST_SKEW ? age - MOST_SKEW : 0;
}

DEVICE u32 ct_tcp_timeout_s(u32 flags) {
    if (flags & CT_RESET)
        return 10;
    if (flags & CT_BOTH_FINS)
        return (flags & (CT_BOTH_FINS | CT_CLOSED)) == CT_BOTH_FINS ? 30 : 120;
    if (flags & CT_ASSURED)
        return 5 * 24 * 3600;
    if (flags & CT_OPENED)
        return flags & CT_ANSWERED ? 60 : 120;
    return 300;
}

// In ticks. These are Linux's defaults.
DEVICE u32 ct_timeout(u32 flags) {
    u32 kind = flags & CT_KIND;
    u32 seconds = kind == CT_TCP                         ? ct_tcp_timeout_s(flags)
                  : kind == CT_LASTING                   ? 600
                  : kind == CT_UDP && flags & CT_ASSURED ? 120
                                                         : 30;
    return seconds * CT_TICKS_IN_S;
}

DEVICE bool ct_is_live(u64 status, u64 now) {
    return status && ct_age(status, now) < ct_timeout(ct_flags(status));
}

// The index of the first entry of a key's first or second bucket.
DEVICE u32 ct_bucket(const struct connection_table *table, u64 key, u32 choice) {
    return (u32)((u64)(u32)(key >> 32 * choice) * table->bucket_count >> 32) * CONNECTION_WAYS;
}

struct ct_place {
    u64 status;
    u32 slot;
    bool is_others; // the entry has another key, or none
};

// The entry may have timed out.
DEVICE_CALL struct ct_place ct_find(struct ct_call call, u64 key) {
    const struct connection_table *table = call.table;
    struct ct_place place = {.slot = CT_NO_SLOT};
    dev_prefetch(table->entries + ct_bucket(table, key, 1));
    ROLLED
    for (u32 choice = 0; choice < 2 && place.slot == CT_NO_SLOT; choice++) {
        u32 first = ct_bucket(table, key, choice);
        struct vec16 ways[CONNECTION_WAYS];
        UNROLLED
        for (u32 i = 0; i < CONNECTION_WAYS; i++)
            ways[i] = dev_load_vec16(&table->entries[first + i].key);
        UNROLLED
        for (u32 i = 0; i < CONNECTION_WAYS; i++)
            if (ways[i].low == key)
                place = (struct ct_place){.status = ways[i].high, .slot = first + i};
    }
    return ct_has_tag_of(place.status, key) ? place : (struct ct_place){.slot = CT_NO_SLOT};
}

// Whether the connection is one that a flood must not displace.
DEVICE bool ct_is_precious(u32 flags) {
    return flags & CT_ASSURED && !(flags & CT_CLOSED) &&
           (flags & (CT_RESET | CT_DOUBTED)) != CT_RESET;
}

// The lowest is replaced first: a free entry, the oldest that is not precious, the oldest that is,
// and one that another thread is filling.
DEVICE u32 ct_rank(struct vec16 entry, u64 now) {
    enum { CLASS_SHIFT = 29, YOUNGEST = (1 << CLASS_SHIFT) - 1 };
    if (!ct_is_live(entry.high, now))
        return 0;
    u32 order =
        !ct_has_tag_of(entry.high, entry.low) ? 3 : 1 + ct_is_precious(ct_flags(entry.high));
    return order << CLASS_SHIFT | (YOUNGEST - (u32)ct_age(entry.high, now));
}

// The entry for a key that ct_find has missed. There is none if another thread has added that key
// since, or is about to.
DEVICE_CALL struct ct_place ct_choose(struct ct_call call, u64 key) {
    const struct connection_table *table = call.table;
    struct ct_place best = {.slot = CT_NO_SLOT};
    u32 best_rank = ~0U;
    ROLLED
    for (u32 choice = 0; choice < 2; choice++) {
        u32 first = ct_bucket(table, key, choice);
        u32 live = 0;
        u32 own_rank = ~0U;
        struct ct_place own = best;
        ROLLED
        for (u32 slot = first; slot < first + CONNECTION_WAYS; slot++) {
            struct vec16 entry = dev_load_vec16(&table->entries[slot].key);
            u32 rank = ct_rank(entry, call.now);
            if (rank && ct_has_tag_of(entry.high, key) &&
                (entry.low == key || !ct_has_tag_of(entry.high, entry.low)))
                return (struct ct_place){.slot = CT_NO_SLOT};
            live += rank != 0;
            if (rank < own_rank)
                own = (struct ct_place){.status = entry.high, .slot = slot, .is_others = true};
            own_rank = min_u32(own_rank, rank);
        }
        own_rank = own_rank ? own_rank : live;
        best = own_rank < best_rank ? own : best;
        best_rank = min_u32(best_rank, own_rank);
    }
    return best;
}

// Returns false, with nothing done, if the entry's status has changed meanwhile.
DEVICE_CALL bool ct_store(struct ct_call call, struct ct_place place, u64 key, u64 status) {
    const struct connection_table *table = call.table;
    struct connection_entry *entry = &table->entries[place.slot];
    if (!dev_cas_u64(&entry->status, place.status, status))
        return false;
    if (place.is_others)
        dev_store_u64(&entry->key, key);
    // A later change may reach the mirror before this one, and must then be written again.
    for (struct vec16 written = {key, status}; table->mirror;) {
        sys_store_pair((struct vec16 *)&table->mirror[place.slot], written);
        struct vec16 current = dev_load_vec16(&entry->key);
        if (current.high == written.high || !ct_has_tag_of(current.high, current.low))
            break;
        written = current;
    }
    return true;
}

// Most packets change only the time, which is stored rarely: an entry may time out 3% early.
DEVICE bool ct_is_current(u64 status, u32 flags, u64 now) {
    return ct_flags(status) == flags && ct_age(status, now) < ct_timeout(flags) / 32;
}

// Adds or renews an entry that is worth no other's place.
DEVICE_CALL void ct_remember(struct ct_call call, u64 key, u32 flags) {
    struct ct_place place = ct_find(call, key);
    if (place.slot == CT_NO_SLOT) {
        place = ct_choose(call, key);
        if (place.slot == CT_NO_SLOT || ct_is_live(place.status, call.now))
            return;
    } else if (ct_is_current(place.status, flags, call.now)) {
        return;
    }
    ct_store(call, place, key, ct_status(key, flags, call.now));
}

// What a packet is to its connection, and what it makes of the entry.
enum ct_change {
    CT_IGNORE,
    CT_UPDATE,
    CT_CREATE, // in place of any earlier connection with that tuple
    CT_REMOVE,
};

struct ct_step {
    u32 state;
    u32 change;
    u32 flags;
    u32 windows; // an enum windows_change
};

DEVICE u32 ct_state_of(u32 flags, bool is_reply) {
    return is_reply || flags & CT_REPLIED ? STATE_ESTABLISHED : STATE_NEW;
}
