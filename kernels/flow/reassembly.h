// Copies of a stream's bytes that cannot be read yet: a head without its end, or what lies beyond a
// gap. The packets themselves go on.
#pragma once

#include "kernels/flow/buffers.h"
#include "kernels/net/segment.h"

// With an extent but no lease, it stands for bytes that are lost.
struct held {
    struct lease lease;
    u32 base;   // the sequence number of the buffer's first byte
    u32 extent; // no byte lies beyond it, and the bits there are not yet cleared
};

// Where a segment is stored in parts, the greatest of their results counts.
enum hold_result { HOLD_KNOWN, HOLD_ADDED, HOLD_NO_BUFFER, HOLD_CONFLICT, HOLD_LOST };

DEVICE u32 held_end(const struct held *held) {
    return held->base + held->extent;
}

DEVICE bool held_reaches(const struct held *held, u32 seq) {
    return held->extent && seq_before(seq, held_end(held));
}

// Returns false if there were bytes, and they have been taken away.
DEVICE bool held_open(const struct lessee *lessee, struct held *held) {
    if (lease_open(lessee, &held->lease) || !held->extent)
        return true;
    held->extent = 0;
    return false;
}

DEVICE void held_forget(const struct lessee *lessee, struct held *held) {
    if (held->lease.word)
        lease_release(lessee, &held->lease);
    held->extent = 0;
}

DEVICE u64 *held_bits(const struct lessee *lessee, const struct held *held) {
    return (u64 *)(lease_bytes(lessee, held->lease) + pool_buffer_bytes(held->lease.pool));
}

// What adding to them will touch first.
DEVICE void held_prefetch(const struct lessee *lessee, const struct held *held) {
    dev_prefetch(lease_slot(lessee, held->lease));
    dev_prefetch(held_bits(lessee, held));
    dev_prefetch(lease_bytes(lessee, held->lease));
}

// The offset of the first byte in [at, end) that is present, or absent, or else `end`.
DEVICE u32 held_seek(const struct lessee *lessee, const struct held *held, u32 at, u32 end,
                     bool present) {
    const u64 *bits = held_bits(lessee, held);
    for (; at < end; at = at / 64 * 64 + 64) {
        u64 wanted = (present ? bits[at / 64] : ~bits[at / 64]) >> at % 64;
        if (wanted)
            return min_u32(at + lowest_bit(wanted), end);
    }
    return end;
}

// At most `most` of the bytes from `seq` up to the next gap. There are none unless it is open.
DEVICE struct text held_run_within(const struct lessee *lessee, const struct held *held, u32 seq,
                                   u32 most) {
    u32 at = seq - held->base;
    if (!lease_is_open(held->lease) || at >= held->extent)
        return TEXT("");
    u32 end = held_seek(lessee, held, at, min_u32(held->extent, at + most), false);
    return text_of(lease_bytes(lessee, held->lease) + at, end - at);
}

DEVICE struct text held_run(const struct lessee *lessee, const struct held *held, u32 seq) {
    return held_run_within(lessee, held, seq, LARGE_BUFFER_BYTES);
}

// Where the run starts that holds `seq`. It must be open.
DEVICE u32 held_run_start(const struct lessee *lessee, const struct held *held, u32 seq) {
    u32 start = 0;
    for (u32 at = 0; at < held->extent && at <= seq - held->base;) {
        start = held_seek(lessee, held, at, held->extent, true);
        at = held_seek(lessee, held, start, held->extent, false);
    }
    return held->base + start;
}

// The segment must fit the buffer. A byte that is there already stays as it is.
DEVICE_CALL u32 held_put(const struct lessee *lessee, struct held *held, struct segment segment) {
    u8 *bytes = lease_bytes(lessee, held->lease);
    u64 *bits = held_bits(lessee, held);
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
DEVICE_CALL bool held_move(const struct lessee *lessee, struct held *held, u32 base, u32 end,
                           bool evicts) {
    struct held moved = {{0, 0, 0}, base, 0};
    if (!lease_take(lessee, end - base, evicts, &moved.lease))
        return false;
    for (u32 at = seq_before(held->base, base) ? base - held->base : 0; at < held->extent;) {
        at = held_seek(lessee, held, at, held->extent, true);
        struct segment run = {held_run(lessee, held, held->base + at), held->base + at};
        held_put(lessee, &moved, run);
        at += run.text.length;
    }
    held_forget(lessee, held);
    *held = moved;
    return true;
}

// Adds a segment that lies at or after `keep_from`, and leaves the lease open. The bytes before
// that may be forgotten. See lease_take for `evicts`.
//
// Distances are unsigned here: numbers half the sequence space apart each come before the other.
DEVICE u32 held_add(const struct lessee *lessee, struct held *held, u32 keep_from,
                    struct segment segment, bool evicts) {
    held_open(lessee, held);
    if (!held_reaches(held, keep_from)) {
        held->base = keep_from;
        held->extent = 0;
        if (held->lease.word)
            lease_renew(lessee, &held->lease);
    }
    u32 span = max_u32(segment_end(segment) - keep_from, held_end(held) - keep_from);
    if (segment.seq - keep_from > LARGE_BUFFER_BYTES || span > LARGE_BUFFER_BYTES)
        return HOLD_NO_BUFFER;
    bool fits = held->lease.word &&
                (u64)(keep_from - held->base) + span <= pool_buffer_bytes(held->lease.pool);
    if (!fits && !held_move(lessee, held, keep_from, keep_from + span, evicts))
        return HOLD_NO_BUFFER;
    return held_put(lessee, held, segment);
}
