// Pools of buffers that flows lease. A flow may vanish without a word, so nothing waits for a
// buffer to be given back: whoever needs one takes it, and its last holder finds out when it next
// opens its lease.
#pragma once

#include "gpuwire/device/threads.h"

enum lease_state {
    LEASE_FREE,
    LEASE_SPARE, // its holder would like the contents, but can do without
    LEASE_HELD,  // its holder cannot be judged without them
    LEASE_OPEN,  // a worker is using it, so nobody may take it
};

// X(constant, name in the statistics)
#define POOLS(X) X(SMALL, "small") X(MEDIUM, "medium") X(LARGE, "large")

#define X(constant, name) POOL_##constant,
enum { POOLS(X) POOL_COUNT };
#undef X

enum {
    SMALL_BUFFER_BYTES = 4096,
    MEDIUM_BUFFER_BYTES = 16384,
    LARGE_BUFFER_BYTES = 2 * STREAM_WINDOW_BYTES,
};

// TCP waits at most this long before it retransmits, so a longer silence is not due to loss.
enum { LEASE_SECONDS = 120 };

enum { LEASE_STATE_BITS = 2, SOURCE_BITS = 12, PENALTY_BITS = 24 };

struct lease_slot {
    u32 word; // a ticket, which says when it was taken, and below it the state
    u32 note; // the second of its last use, and below it a hash of the holder's address
};

struct pool_counts {
    u32 tickets;
    u32 evictions;
    // For each hash of an address, its recent evictions, and above them the lap of the last one.
    u32 penalties[1 << SOURCE_BITS];
};

// Each buffer is followed by a bit for each of its bytes.
struct buffer_pool {
    GLOBAL(struct lease_slot) slots;
    GLOBAL(struct pool_counts) counts;
    GLOBAL(u8) buffers;
    u32 count;
};

struct lease {
    u32 word; // as its holder last wrote it; 0 for no lease
    u32 index : 30;
    u32 pool : 2;
};

// The flow that wants a buffer, at the time of one packet.
struct lessee {
    SHARED(const struct buffer_pool) pools;
    u32 seed;   // says where to look, and should be hard to guess
    u32 source; // SOURCE_BITS of a hash of its address
    u32 now_s;
};

DEVICE u32 pool_buffer_bytes(u32 pool) {
    if (pool == POOL_SMALL)
        return SMALL_BUFFER_BYTES;
    return pool == POOL_MEDIUM ? MEDIUM_BUFFER_BYTES : LARGE_BUFFER_BYTES;
}

DEVICE u32 pool_stride(u32 pool) {
    return pool_buffer_bytes(pool) / 8 * 9;
}

DEVICE u8 *lease_bytes(const struct lessee *lessee, struct lease lease) {
    return lessee->pools[lease.pool].buffers + (u64)lease.index * pool_stride(lease.pool);
}

DEVICE struct lease_slot *lease_slot(const struct lessee *lessee, struct lease lease) {
    return &lessee->pools[lease.pool].slots[lease.index];
}

DEVICE u32 lease_state_of(u32 word) {
    return word % (1U << LEASE_STATE_BITS);
}

DEVICE bool lease_is_open(struct lease lease) {
    return lease_state_of(lease.word) == LEASE_OPEN;
}

DEVICE bool slot_is_silent(const struct lease_slot *slot, u32 now_s) {
    int age = (int)((now_s << SOURCE_BITS) - dev_load(&slot->note)) >> SOURCE_BITS;
    return age >= LEASE_SECONDS || age < -LEASE_SECONDS; // the note's seconds wrap in 12 days
}

// For the statistics.
DEVICE bool slot_is_in_use(const struct lease_slot *slot, u32 now_s) {
    return lease_state_of(dev_load(&slot->word)) >= LEASE_HELD && !slot_is_silent(slot, now_s);
}

// Returns false if there is no lease, or if someone else has taken the buffer.
DEVICE bool lease_open(const struct lessee *lessee, struct lease *lease) {
    u32 word = lease->word;
    if (word && !lease_is_open(*lease)) {
        bool kept = dev_cas(&lease_slot(lessee, *lease)->word, word, word | LEASE_OPEN);
        lease->word = kept ? word | LEASE_OPEN : 0;
    }
    return lease->word;
}

// Does nothing unless the lease is open.
DEVICE void lease_close(const struct lessee *lessee, struct lease *lease, enum lease_state state) {
    if (!lease_is_open(*lease))
        return;
    struct lease_slot *slot = lease_slot(lessee, *lease);
    u32 word = lease->word - LEASE_OPEN + state;
    dev_store(&slot->note, lessee->now_s << SOURCE_BITS | lessee->source);
    dev_release_fence(); // the next holder's stores must come after this one's
    dev_store(&slot->word, word);
    lease->word = state == LEASE_FREE ? 0 : word;
}

DEVICE_CALL void lease_release(const struct lessee *lessee, struct lease *lease) {
    lease_open(lessee, lease);
    lease_close(lessee, lease, LEASE_FREE);
}

DEVICE_CALL void lease_loosen(const struct lessee *lessee, struct lease *lease) {
    struct lease kept = *lease; // a lease that is gone must still show its holder that it had one
    if (lease_open(lessee, &kept)) {
        lease_close(lessee, &kept, LEASE_SPARE);
        *lease = kept;
    }
}

// Makes an open lease the youngest of its pool, as its holder has got on since it took it.
DEVICE void lease_renew(const struct lessee *lessee, struct lease *lease) {
    u32 ticket = dev_atomic_add(&lessee->pools[lease->pool].counts->tickets, 1);
    lease->word = ticket << LEASE_STATE_BITS | LEASE_OPEN;
}

DEVICE bool lease_seize(const struct lessee *lessee, u32 pool, u32 index, u32 word,
                        struct lease *lease) {
    if (!dev_cas(&lessee->pools[pool].slots[index].word, word, word | LEASE_OPEN))
        return false;
    lease->index = index;
    lease->pool = pool;
    lease_renew(lessee, lease);
    return true;
}

// A lap is as many tickets as the pool has buffers. A penalty halves with each one. Another thread
// may already be in the next lap.
DEVICE u32 pool_penalty(const struct buffer_pool *pool, u32 source, u32 lap) {
    u32 word = dev_load(&pool->counts->penalties[source]);
    u32 laps_ago = (u8)(lap - (word >> PENALTY_BITS));
    return word % (1U << PENALTY_BITS) >> (laps_ago == 0xff ? 0 : min_u32(laps_ago, PENALTY_BITS));
}

// It stops at half of its range, which leaves room for all the threads that add at once.
DEVICE void pool_penalise(const struct buffer_pool *pool, u32 source, u32 lap) {
    u32 *penalty = &pool->counts->penalties[source];
    u32 word = dev_load(penalty);
    if ((u8)((word >> PENALTY_BITS) - lap) > 1)
        dev_cas(penalty, word, lap << PENALTY_BITS | pool_penalty(pool, source, lap));
    if (!(word >> (PENALTY_BITS - 1) & 1))
        dev_atomic_add(penalty, 1);
}

enum { LEASE_PROBES = 48 };

// A flow may take many buffers, and must not look in the same places each time.
DEVICE u32 lease_first_seed(const struct lessee *lessee, u32 tickets) {
    return lessee->seed + tickets * 0x9e3779b9U;
}

DEVICE u32 lease_next_seed(u32 seed) {
    return seed * 0x2c9277b5U + 0xac564b05U;
}

// Takes the buffer that has been held for longest, of a sample. Age counts more for an address
// whose buffers have lately had to be taken, so a flood of unfinished heads pays for itself.
DEVICE_CALL bool lease_evict(const struct lessee *lessee, u32 number, u32 probes,
                             struct lease *lease) {
    const struct buffer_pool *pool = &lessee->pools[number];
    u32 tickets = dev_load(&pool->counts->tickets);
    u32 lap = tickets / pool->count;
    u32 seed = lease_first_seed(lessee, tickets);
    u64 worst = 0;
    u32 victim = 0;
    u32 victims_word = 0;
    u32 victims_source = 0;
    ROLLED
    for (u32 probe = 0; probe < probes; probe++, seed = lease_next_seed(seed)) {
        u32 index = (u64)seed * pool->count >> 32;
        u32 word = dev_load(&pool->slots[index].word);
        u32 source = dev_load(&pool->slots[index].note) % (1U << SOURCE_BITS);
        // It is negative for a buffer that another worker has taken in the meantime.
        int age = (int)((tickets << LEASE_STATE_BITS) - word) >> LEASE_STATE_BITS;
        u64 score = (u64)(age > 0 ? age + 1 : 1) * (1 + pool_penalty(pool, source, lap));
        if (lease_state_of(word) != LEASE_OPEN && score > worst) {
            worst = score;
            victim = index;
            victims_word = word;
            victims_source = source;
        }
    }
    if (!worst || !lease_seize(lessee, number, victim, victims_word, lease))
        return false;
    pool_penalise(pool, victims_source, lap);
    dev_atomic_add(&pool->counts->evictions, 1);
    return true;
}

// The longer the search, the more it may cost the buffer's last holder.
DEVICE bool slot_may_be_taken(const struct lease_slot *slot, u32 state, u32 probe, u32 now_s) {
    enum { PROBES_FOR_FREE = 3, PROBES_FOR_SPARE = 24 };
    if (state == LEASE_SPARE)
        return probe >= PROBES_FOR_FREE || slot_is_silent(slot, now_s);
    if (state == LEASE_HELD)
        return probe >= PROBES_FOR_SPARE && slot_is_silent(slot, now_s);
    return state == LEASE_FREE;
}

// Gives an open lease on at most LARGE_BUFFER_BYTES. Only if it `evicts` may that cost another
// flow, which is not silent, the bytes that it needs.
DEVICE_CALL bool lease_take(const struct lessee *lessee, u32 bytes, bool evicts,
                            struct lease *lease) {
    // Threads race for the oldest buffers. With smaller samples they agree less often.
    enum { EVICTION_TRIES = 32, LATER_PROBES = 12 };
    u32 number = (bytes > SMALL_BUFFER_BYTES) + (bytes > MEDIUM_BUFFER_BYTES);
    const struct buffer_pool *pool = &lessee->pools[number];
    u32 seed = lease_first_seed(lessee, dev_load(&pool->counts->tickets));
    ROLLED
    for (u32 probe = 0; probe < LEASE_PROBES; probe++, seed = lease_next_seed(seed)) {
        // The first probes stay near the pool's start, so that a light load touches few pages.
        u32 index = (u64)seed * pool->count >> (probe < 2 ? 38 - 3 * probe : 32);
        u32 word = dev_load(&pool->slots[index].word);
        if (slot_may_be_taken(&pool->slots[index], lease_state_of(word), probe, lessee->now_s) &&
            lease_seize(lessee, number, index, word, lease))
            return true;
    }
    ROLLED
    for (u32 tries = 0; evicts && tries < EVICTION_TRIES; tries++)
        if (lease_evict(lessee, number, tries ? (u32)LATER_PROBES : LEASE_PROBES, lease))
            return true;
    return false;
}
