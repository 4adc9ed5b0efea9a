// Copies of a stream's bytes that cannot be read yet: a head without its end, or what lies beyond a
// gap. The packets themselves go on.
#pragma once

#include "kernels/flows/leases.h"
#include "kernels/flows/segment.h"

struct held {
    struct lease lease;
    u32 base;   // the sequence number of the buffer's first byte
    u32 extent; // no byte lies beyond it, and the bits there are not yet cleared
};

// Access to them, for the time of one packet.
struct holder {
    NEAR(struct held) held;
    NEAR(const struct buffer_pool) pools;
    u32 seed, now_s;
    bool open; // the lease is firm, so the bytes may be used
};

enum hold_result { HOLD_KNOWN, HOLD_ADDED, HOLD_CONFLICT, HOLD_NO_BUFFER };

DEVICE u32 held_end(const struct held *held) {
    return held->base + held->extent;
}

DEVICE bool held_reaches(const struct held *held, u32 seq) {
    return held->extent && seq_before(seq, held_end(held));
}

// Returns false if there were bytes, and they have been taken away.
DEVICE bool holder_open(struct holder *holder) {
    struct held *held = holder->held;
    if (holder->open || !held->lease.word)
        return true;
    holder->open = lease_set(holder->pools, &held->lease, lease_term(holder->now_s));
    held->extent = holder->open ? held->extent : 0;
    return holder->open;
}

DEVICE void holder_forget(struct holder *holder) {
    if (holder->held->lease.word)
        lease_set(holder->pools, &holder->held->lease, LEASE_FREE);
    holder->held->extent = 0;
    holder->open = false;
}

DEVICE void holder_close(struct holder *holder, bool needed) {
    if (holder->open && !needed && !lease_set(holder->pools, &holder->held->lease, LEASE_SPARE))
        holder->held->extent = 0;
    holder->open = false;
}

DEVICE u64 *held_bits(const struct buffer_pool *pools, const struct held *held) {
    return (u64 *)(lease_bytes(pools, held->lease) + pool_buffer_bytes(held->lease.pool));
}

// What adding to them will touch first.
DEVICE void held_prefetch(const struct buffer_pool *pools, const struct held *held) {
    common_prefetch(&pools[held->lease.pool].leases[held->lease.index]);
    common_prefetch(held_bits(pools, held));
    common_prefetch(lease_bytes(pools, held->lease));
}

// The offset of the first byte from `at` on that is present, or absent, or else the extent.
DEVICE u32 held_seek(const struct buffer_pool *pools, const struct held *held, u32 at,
                     bool present) {
    const u64 *bits = held_bits(pools, held);
    for (; at < held->extent; at = at / 64 * 64 + 64) {
        u64 wanted = (present ? bits[at / 64] : ~bits[at / 64]) >> at % 64;
        if (wanted)
            return min_u32(at + lowest_bit(wanted), held->extent);
    }
    return held->extent;
}

// The bytes from `seq` up to the next gap.
DEVICE struct text holder_run(const struct holder *holder, u32 seq) {
    const struct held *held = holder->held;
    u32 at = seq - held->base;
    if (!holder->open || at >= held->extent)
        return TEXT("");
    return text_of(lease_bytes(holder->pools, held->lease) + at,
                   held_seek(holder->pools, held, at, false) - at);
}

// Where the run starts that holds `seq`.
DEVICE u32 holder_run_start(const struct holder *holder, u32 seq) {
    const struct held *held = holder->held;
    u32 start = 0;
    for (u32 at = 0; at < held->extent && at <= seq - held->base;) {
        start = held_seek(holder->pools, held, at, true);
        at = held_seek(holder->pools, held, start, false);
    }
    return held->base + start;
}

// The segment must fit the buffer. A byte that is there already stays as it is.
DEVICE_CALL u32 held_put(const struct buffer_pool *pools, struct held *held,
                         struct segment segment) {
    u8 *bytes = lease_bytes(pools, held->lease);
    u64 *bits = held_bits(pools, held);
    u32 begin = segment.seq - held->base;
    u32 end = begin + segment.text.length;
    ROLLED
    for (u32 word = (held->extent + 63) / 64; word * 64 < end; word++)
        bits[word] = 0;
    held->extent = max_u32(held->extent, end);

    u32 result = HOLD_KNOWN;
    for (u32 at = begin, count; at < end; at += count) {
        const u8 *source = segment.text.bytes + (at - begin);
        count = min_u32(64 - at % 64, end - at);
        u64 range = ~0ULL >> (64 - count);
        u64 word = bits[at / 64];
        u64 present = word >> at % 64 & range;
        bits[at / 64] = word | range << at % 64;
        result = max_u32(result, present == range ? HOLD_KNOWN : HOLD_ADDED);
        if (!present)
            bytes_copy_run(bytes + at, source, count);
        ROLLED
        for (u32 i = 0; present && i < count; i++) {
            if (!(present >> i & 1))
                bytes[at + i] = source[i];
            else if (bytes[at + i] != source[i])
                result = HOLD_CONFLICT;
        }
    }
    return result;
}

// Takes a new buffer for [base, end), with those of the old one's bytes that lie there.
DEVICE_CALL bool holder_move(struct holder *holder, u32 base, u32 end) {
    struct held *old = holder->held;
    struct held moved = {{0, 0, 0}, base, 0};
    if (!lease_take(holder->pools, end - base, holder->seed, holder->now_s, &moved.lease))
        return false;
    for (u32 at = seq_before(old->base, base) ? base - old->base : 0; at < old->extent;) {
        at = held_seek(holder->pools, old, at, true);
        struct segment run = {holder_run(holder, old->base + at), old->base + at};
        held_put(holder->pools, &moved, run);
        at += run.text.length;
    }
    holder_forget(holder);
    *old = moved;
    holder->open = true;
    return true;
}

// Adds a segment that lies at or after `keep_from`. The bytes before that may be forgotten.
// Distances are unsigned here: numbers half the sequence space apart each come before the other.
DEVICE u32 holder_add(struct holder *holder, u32 keep_from, struct segment segment) {
    struct held *held = holder->held;
    holder_open(holder);
    if (!held_reaches(held, keep_from)) {
        held->base = keep_from;
        held->extent = 0;
    }
    u32 span = max_u32(segment_end(segment) - keep_from, held_end(held) - keep_from);
    if (segment.seq - keep_from > LARGE_BUFFER_BYTES || span > LARGE_BUFFER_BYTES)
        return HOLD_NO_BUFFER;
    bool fits =
        holder->open && (u64)(keep_from - held->base) + span <= pool_buffer_bytes(held->lease.pool);
    if (!fits && !holder_move(holder, keep_from, keep_from + span))
        return HOLD_NO_BUFFER;
    return held_put(holder->pools, held, segment);
}
