// Pools of buffers that flows lease. A flow may vanish without a word, so nothing waits to be given
// back: a lease runs out, and its next holder changes the ticket.
#pragma once

#include "kernels/platform/lanes.h"

// A lease is a word: the ticket, and below it one of these or the second at which it runs out.
enum {
    LEASE_FREE,
    LEASE_SPARE, // its holder would like the contents, but can do without
};

enum { LEASE_SECONDS = 120, LEASE_PROBES = 24, PROBES_FOR_FREE = 4 };

enum { POOL_SMALL, POOL_LARGE, POOL_COUNT };

enum { SMALL_BUFFER_BYTES = 4096, LARGE_BUFFER_BYTES = 2 * STREAM_WINDOW_BYTES };

// Each buffer is followed by a bit for each of its bytes.
struct buffer_pool {
    FAR(u64) leases;
    FAR(u8) buffers;
    u32 count;
};

struct lease {
    u64 word; // as its holder last wrote it; 0 for no lease
    u32 index;
    u32 pool;
};

DEVICE u32 pool_buffer_bytes(u32 pool) {
    return pool == POOL_SMALL ? SMALL_BUFFER_BYTES : LARGE_BUFFER_BYTES;
}

DEVICE u32 pool_stride(u32 pool) {
    return pool_buffer_bytes(pool) / 8 * 9;
}

DEVICE u8 *lease_bytes(const struct buffer_pool *pools, struct lease lease) {
    return pools[lease.pool].buffers + (u64)lease.index * pool_stride(lease.pool);
}

DEVICE u32 lease_term(u32 now_s) {
    return max_u32(now_s + LEASE_SECONDS, LEASE_SPARE + 1);
}

// The clock may also have been set back.
DEVICE bool lease_is_firm(u64 word, u32 now_s) {
    return (u32)word > LEASE_SPARE && (u32)word - now_s - 1 < 2 * LEASE_SECONDS;
}

// Returns false if someone else has taken the buffer.
DEVICE bool lease_set(const struct buffer_pool *pools, struct lease *lease, u32 state) {
    u64 word = (lease->word & ~0xffffffffULL) | state;
    if (state <= LEASE_SPARE) // the next holder's stores must come after this one's
        device_release_fence();
    bool kept = common_replace(&pools[lease->pool].leases[lease->index], lease->word, word);
    lease->word = kept && state != LEASE_FREE ? word : 0;
    return kept;
}

DEVICE bool lease_take_from(const struct buffer_pool *pools, u32 pool, u32 seed, u32 now_s,
                            struct lease *lease) {
    u32 count = pools[pool].count;
    for (u32 probe = 0; probe < LEASE_PROBES; probe++, seed = seed * 0x2c9277b5U + 0xac564b05U) {
        u32 index = (u64)seed * count >> 32;
        u64 word = common_load_u64(&pools[pool].leases[index]);
        if (probe < PROBES_FOR_FREE ? (u32)word != LEASE_FREE : lease_is_firm(word, now_s))
            continue;
        struct lease taken = {((word >> 32) + 1) << 32 | lease_term(now_s), index, pool};
        if (common_replace(&pools[pool].leases[index], word, taken.word)) {
            *lease = taken;
            return true;
        }
    }
    return false;
}

// `seed` says where to look, and should be hard to guess.
DEVICE_CALL bool lease_take(const struct buffer_pool *pools, u32 bytes, u32 seed, u32 now_s,
                            struct lease *lease) {
    for (u32 pool = 0; pool < POOL_COUNT; pool++)
        if (bytes <= pool_buffer_bytes(pool) && lease_take_from(pools, pool, seed, now_s, lease))
            return true;
    return false;
}
