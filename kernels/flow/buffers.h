// Pools of reassembly buffers. A connection may vanish without a FIN, so nothing waits for a buffer
// to be freed: a flow that needs one takes it from its owner, which finds out when it next tries to
// lock the buffer.
#pragma once

#include "kernels/abi/flow_table.h"

enum buffer_state {
    BUFFER_FREE,
    BUFFER_SPARE,  // its owner would like the contents, but can do without
    BUFFER_NEEDED, // its owner cannot be inspected without the contents
    BUFFER_LOCKED, // a worker is using it, so nobody may take it
};

enum {
    SMALL_BUFFER_BYTES = 4096,
    MEDIUM_BUFFER_BYTES = 16384,
    LARGE_BUFFER_BYTES = 2 * STREAM_WINDOW_BYTES,
};

// TCP waits at most this long before it retransmits, so a longer silence is not due to loss.
enum { BUFFER_IDLE_SECONDS = 120 };

enum { BUFFER_STATE_BITS = 2, SOURCE_BITS = 12, PENALTY_BITS = 24 };

struct buffer_slot {
    u32 word;     // the pool's ticket count when the buffer was taken, and below it the state
    u32 last_use; // the second of its last use, and below it a hash of the owner's address
};

struct pool_counts {
    u32 tickets;
    u32 evictions;
    // For each address hash: its recent evictions, and in the top byte the lap of the latest one.
    u32 penalties[1 << SOURCE_BITS];
};

struct buffer_ref {
    u32 word; // the slot's word as the owner last wrote it; 0 for no buffer
    u32 index : 30;
    u32 pool : 2;
};

// The flow that wants a buffer, at the time of one packet.
struct pool_user {
    SHARED(const struct buffer_pool) pools;
    u32 seed;   // picks the slots to probe, and should be hard to guess
    u32 source; // SOURCE_BITS of a hash of the flow's source address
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

DEVICE u8 *buffer_data(const struct pool_user *user, struct buffer_ref ref) {
    return user->pools[ref.pool].buffers + (u64)ref.index * pool_stride(ref.pool);
}

DEVICE struct buffer_slot *buffer_slot(const struct pool_user *user, struct buffer_ref ref) {
    return &user->pools[ref.pool].slots[ref.index];
}

DEVICE u32 buffer_state_of(u32 word) {
    return word % (1U << BUFFER_STATE_BITS);
}

DEVICE bool buffer_is_locked(struct buffer_ref ref) {
    return buffer_state_of(ref.word) == BUFFER_LOCKED;
}

DEVICE struct buffer_slot slot_load(const struct buffer_slot *slot) {
    return (struct buffer_slot){.word = dev_load(&slot->word),
                                .last_use = dev_load(&slot->last_use)};
}

DEVICE bool slot_is_idle(struct buffer_slot slot, u32 now_s) {
    // The stored seconds wrap in 12 days, so a time far in the future is also old.
    int age = (int)((now_s << SOURCE_BITS) - slot.last_use) >> SOURCE_BITS;
    return age >= BUFFER_IDLE_SECONDS || age < -BUFFER_IDLE_SECONDS;
}

// Returns false if `ref` has no buffer, or if another flow has taken the buffer.
DEVICE bool buffer_lock(const struct pool_user *user, struct buffer_ref *ref) {
    u32 word = ref->word;
    if (word && !buffer_is_locked(*ref)) {
        bool kept = dev_cas(&buffer_slot(user, *ref)->word, word, word | BUFFER_LOCKED);
        ref->word = kept ? word | BUFFER_LOCKED : 0;
    }
    return ref->word;
}

// Does nothing unless the buffer is locked.
DEVICE void buffer_unlock(const struct pool_user *user, struct buffer_ref *ref,
                          enum buffer_state state) {
    if (!buffer_is_locked(*ref))
        return;
    struct buffer_slot *slot = buffer_slot(user, *ref);
    u32 word = ref->word - BUFFER_LOCKED + state;
    dev_store(&slot->last_use, user->now_s << SOURCE_BITS | user->source);
    dev_release_fence(); // the next owner's stores must come after this owner's
    dev_store(&slot->word, word);
    ref->word = state == BUFFER_FREE ? 0 : word;
}

DEVICE_CALL void buffer_free(const struct pool_user *user, struct buffer_ref *ref) {
    buffer_lock(user, ref);
    buffer_unlock(user, ref, BUFFER_FREE);
}

DEVICE_CALL void buffer_make_spare(const struct pool_user *user, struct buffer_ref *ref) {
    struct buffer_ref kept = *ref; // if the buffer is gone, `ref` must still show that it had one
    if (buffer_lock(user, &kept)) {
        buffer_unlock(user, &kept, BUFFER_SPARE);
        *ref = kept;
    }
}

// Makes a locked buffer the youngest of its pool, because its owner has made progress.
DEVICE void buffer_renew(const struct pool_user *user, struct buffer_ref *ref) {
    u32 ticket = dev_atomic_add(&user->pools[ref->pool].counts->tickets, 1);
    ref->word = ticket << BUFFER_STATE_BITS | BUFFER_LOCKED;
}

DEVICE bool buffer_take_over(const struct pool_user *user, u32 pool, u32 index, u32 word,
                             struct buffer_ref *ref) {
    if (!dev_cas(&user->pools[pool].slots[index].word, word, word | BUFFER_LOCKED))
        return false;
    ref->index = index;
    ref->pool = pool;
    buffer_renew(user, ref);
    return true;
}

// A source's recent evictions, halved for each lap since the last. A lap is as many tickets as the
// pool has buffers. Another thread may already be in the next lap.
DEVICE u32 pool_penalty(const struct buffer_pool *pool, u32 source, u32 lap) {
    u32 word = dev_load(&pool->counts->penalties[source]);
    u32 laps_ago = (u8)(lap - (word >> PENALTY_BITS));
    return word % (1U << PENALTY_BITS) >> (laps_ago == 0xff ? 0 : min_u32(laps_ago, PENALTY_BITS));
}

// A penalty stops at half of its range, which leaves room for all the threads that add at once.
DEVICE void pool_penalise(const struct buffer_pool *pool, u32 source, u32 lap) {
    u32 *penalty = &pool->counts->penalties[source];
    u32 word = dev_load(penalty);
    if ((u8)((word >> PENALTY_BITS) - lap) > 1)
        dev_cas(penalty, word, lap << PENALTY_BITS | pool_penalty(pool, source, lap));
    if (!(word >> (PENALTY_BITS - 1) & 1))
        dev_atomic_add(penalty, 1);
}

enum { BUFFER_PROBES = 48, PROBES_AT_ONCE = WARP_LANES > 1 ? 4 : 1 };

// The tickets vary the seed, so that a flow that takes many buffers probes new slots each time.
DEVICE u32 buffer_first_seed(const struct pool_user *user, u32 tickets) {
    return user->seed + tickets * 0x9e3779b9U;
}

DEVICE u32 buffer_next_seed(u32 seed) {
    return seed * 0x2c9277b5U + 0xac564b05U;
}

// Takes the oldest buffer of a random sample. Age counts more for an address that has recently lost
// buffers, so a flood of unfinished heads evicts its own connections first.
DEVICE_CALL bool buffer_evict(const struct pool_user *user, u32 number, u32 probes,
                              struct buffer_ref *ref) {
    const struct buffer_pool *pool = &user->pools[number];
    u32 tickets = dev_load(&pool->counts->tickets);
    u32 lap = tickets / pool->count;
    u32 seed = buffer_first_seed(user, tickets);
    u64 worst = 0;
    u32 victim = 0;
    u32 victim_word = 0;
    u32 victim_source = 0;
    ROLLED
    for (u32 probe = 0; probe < probes; probe++, seed = buffer_next_seed(seed)) {
        u32 index = (u64)seed * pool->count >> 32;
        u32 word = dev_load(&pool->slots[index].word);
        u32 source = dev_load(&pool->slots[index].last_use) % (1U << SOURCE_BITS);
        // The age is negative for a buffer that another worker has taken in the meantime.
        int age = (int)((tickets << BUFFER_STATE_BITS) - word) >> BUFFER_STATE_BITS;
        u64 score = (u64)(age > 0 ? age + 1 : 1) * (1 + pool_penalty(pool, source, lap));
        if (buffer_state_of(word) != BUFFER_LOCKED && score > worst) {
            worst = score;
            victim = index;
            victim_word = word;
            victim_source = source;
        }
    }
    if (!worst || !buffer_take_over(user, number, victim, victim_word, ref))
        return false;
    pool_penalise(pool, victim_source, lap);
    dev_atomic_add(&pool->counts->evictions, 1);
    return true;
}

// What a slot's owner loses if its buffer is taken, from the least to the most.
enum slot_loss { LOSES_NOTHING, LOSES_SPARE, LOSES_IDLE_BYTES, LOSES_TOO_MUCH };

DEVICE u32 slot_loss(struct buffer_slot slot, u32 now_s) {
    u32 state = buffer_state_of(slot.word);
    bool is_idle = slot_is_idle(slot, now_s);
    if (state <= BUFFER_SPARE)
        return ((state == BUFFER_SPARE) & !is_idle) ? LOSES_SPARE : LOSES_NOTHING;
    return ((state == BUFFER_NEEDED) & is_idle) ? LOSES_IDLE_BYTES : LOSES_TOO_MUCH;
}

// The best slot of a search so far, with its word.
struct slot_choice {
    u32 index, word, loss;
};

// Makes several probes from `first` on, whose loads overlap on a GPU. Among equals it chooses the
// first that loses nothing, or else the last, so that the pool's start does not bear all losses.
DEVICE struct slot_choice pool_probe(const struct buffer_pool *pool, u32 first, u32 *seed,
                                     struct slot_choice best, u32 now_s) {
    struct buffer_slot slots[PROBES_AT_ONCE];
    u32 indices[PROBES_AT_ONCE];
    UNROLLED
    for (u32 i = 0; i < PROBES_AT_ONCE; i++, *seed = buffer_next_seed(*seed)) {
        // The first probes stay near the pool's start, so that a light load touches few pages.
        indices[i] = (u64)*seed * pool->count >> (first + i < 2 ? 38 - 3 * (first + i) : 32);
        slots[i] = slot_load(&pool->slots[indices[i]]);
    }
    UNROLLED
    for (u32 i = 0; i < PROBES_AT_ONCE; i++) {
        u32 loss = slot_loss(slots[i], now_s);
        if ((best.loss != LOSES_NOTHING) & (loss <= best.loss))
            best = (struct slot_choice){indices[i], slots[i].word, loss};
    }
    return best;
}

// Allocates and locks a buffer of at most LARGE_BUFFER_BYTES. Only with `evicts` may it take a
// buffer that an active flow still needs.
DEVICE_CALL bool buffer_alloc(const struct pool_user *user, u32 bytes, bool evicts,
                              struct buffer_ref *ref) {
    // Threads race for the oldest buffers. With smaller samples they collide less often.
    enum { EVICTION_TRIES = 32, LATER_PROBES = 12 };
    // So many hardly ever miss in a pool that is half free. There, no flow's verdicts should depend
    // on which thread probed first.
    enum { PROBES_FOR_FREE = 24 };
    u32 number = (bytes > SMALL_BUFFER_BYTES) + (bytes > MEDIUM_BUFFER_BYTES);
    const struct buffer_pool *pool = &user->pools[number];
    u32 seed = buffer_first_seed(user, dev_load(&pool->counts->tickets));
    struct slot_choice best = {.loss = LOSES_TOO_MUCH};
    ROLLED
    for (u32 probe = 0; probe < BUFFER_PROBES; probe += PROBES_AT_ONCE) {
        best = pool_probe(pool, probe, &seed, best, user->now_s);
        if (best.loss > (probe < PROBES_FOR_FREE ? LOSES_NOTHING : LOSES_IDLE_BYTES))
            continue;
        if (buffer_take_over(user, number, best.index, best.word, ref))
            return true;
        best.loss = LOSES_TOO_MUCH;
    }
    ROLLED
    for (u32 tries = 0; evicts && tries < EVICTION_TRIES; tries++)
        if (buffer_evict(user, number, tries ? (u32)LATER_PROBES : BUFFER_PROBES, ref))
            return true;
    return false;
}

// For the statistics: counts the buffers in use among every `step`th one from `first` on.
DEVICE u32 pool_buffers_in_use(const struct buffer_pool *pool, u32 first, u32 step, u32 now_s) {
    u32 count = 0;
    for (u32 i = first; i < pool->count; i += step) {
        struct buffer_slot slot = slot_load(&pool->slots[i]);
        count += buffer_state_of(slot.word) >= BUFFER_NEEDED && !slot_is_idle(slot, now_s);
    }
    return count;
}
