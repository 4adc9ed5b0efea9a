// Reassembly buffers: copies of stream bytes that cannot be parsed yet, such as a head without its
// end or the bytes beyond a gap. The packets themselves are not delayed.
#pragma once

#include "kernels/flow/buffers.h"
#include "kernels/net/segment.h"

// A bitmap after the bytes says which are present. An extent without a buffer means lost bytes.
struct reasm_buffer {
    struct buffer_ref ref;
    u32 base;   // the sequence number of the buffer's first byte
    u32 extent; // no byte lies beyond this offset, and the bitmap there is not yet cleared
};

// Where a segment is stored in parts, the greatest of their results counts.
enum reasm_result { REASM_KNOWN, REASM_ADDED, REASM_NO_BUFFER, REASM_CONFLICT, REASM_LOST };

DEVICE u32 reasm_end(const struct reasm_buffer *reasm) {
    return reasm->base + reasm->extent;
}

DEVICE bool reasm_reaches(const struct reasm_buffer *reasm, u32 seq) {
    return reasm->extent && seq_before(seq, reasm_end(reasm));
}

// Locks the buffer. Returns false if it had bytes, and another flow has taken it.
DEVICE bool reasm_lock(const struct pool_user *user, struct reasm_buffer *reasm) {
    if (buffer_lock(user, &reasm->ref) || !reasm->extent)
        return true;
    reasm->extent = 0;
    return false;
}

DEVICE void reasm_forget(const struct pool_user *user, struct reasm_buffer *reasm) {
    if (reasm->ref.word)
        buffer_free(user, &reasm->ref);
    reasm->extent = 0;
}

DEVICE u64 *reasm_bits(const struct pool_user *user, const struct reasm_buffer *reasm) {
    return (u64 *)(buffer_data(user, reasm->ref) + pool_buffer_bytes(reasm->ref.pool));
}

// Prefetches the lines that reasm_add touches first.
DEVICE void reasm_prefetch(const struct pool_user *user, const struct reasm_buffer *reasm) {
    dev_prefetch(buffer_slot(user, reasm->ref));
    dev_prefetch(reasm_bits(user, reasm));
    dev_prefetch(buffer_data(user, reasm->ref));
}

// The offset of the first byte in [at, end) whose presence equals `present`, or else `end`.
DEVICE u32 reasm_seek(const struct pool_user *user, const struct reasm_buffer *reasm, u32 at,
                      u32 end, bool present) {
    const u64 *bits = reasm_bits(user, reasm);
    for (; at < end; at = at / 64 * 64 + 64) {
        u64 wanted = (present ? bits[at / 64] : ~bits[at / 64]) >> at % 64;
        if (wanted)
            return min_u32(at + lowest_bit(wanted), end);
    }
    return end;
}

// At most `most` of the bytes from `seq` up to the next gap. Empty unless the buffer is locked.
DEVICE struct text reasm_run_within(const struct pool_user *user, const struct reasm_buffer *reasm,
                                    u32 seq, u32 most) {
    u32 at = seq - reasm->base;
    if (!buffer_is_locked(reasm->ref) || at >= reasm->extent)
        return TEXT("");
    u32 end = reasm_seek(user, reasm, at, min_u32(reasm->extent, at + most), false);
    return text_of(buffer_data(user, reasm->ref) + at, end - at);
}

DEVICE struct text reasm_run(const struct pool_user *user, const struct reasm_buffer *reasm,
                             u32 seq) {
    return reasm_run_within(user, reasm, seq, LARGE_BUFFER_BYTES);
}

// The start of the contiguous run that contains `seq`. The buffer must be locked.
DEVICE u32 reasm_run_start(const struct pool_user *user, const struct reasm_buffer *reasm,
                           u32 seq) {
    u32 start = 0;
    for (u32 at = 0; at < reasm->extent && at <= seq - reasm->base;) {
        start = reasm_seek(user, reasm, at, reasm->extent, true);
        at = reasm_seek(user, reasm, start, reasm->extent, false);
    }
    return reasm->base + start;
}

// Makes the bytes before `seq` absent. If there are later ones, that needs the buffer to be locked.
DEVICE_CALL void reasm_forget_before(const struct pool_user *user, struct reasm_buffer *reasm,
                                     u32 seq) {
    if (!reasm_reaches(reasm, seq)) {
        reasm_forget(user, reasm);
    } else if (buffer_is_locked(reasm->ref) && seq_before(reasm->base, seq)) {
        u64 *bits = reasm_bits(user, reasm);
        u32 end = seq - reasm->base;
        for (u32 word = 0; word < end / 64; word++)
            bits[word] = 0;
        bits[end / 64] &= ~0ULL << end % 64;
    }
}

// The segment must fit the buffer. A byte that is already present is compared, and not replaced.
DEVICE_CALL u32 reasm_put(const struct pool_user *user, struct reasm_buffer *reasm,
                          struct segment segment) {
    u8 *bytes = buffer_data(user, reasm->ref);
    u64 *bits = reasm_bits(user, reasm);
    u32 begin = segment.seq - reasm->base;
    u32 end = begin + segment.text.length;
    ROLLED
    for (u32 word = (reasm->extent + 63) / 64; word * 64 < end; word++)
        bits[word] = 0;
    reasm->extent = max_u32(reasm->extent, end);

    u32 result = REASM_KNOWN;
    for (u32 at = begin, count; at < end; at += count) {
        const u8 *source = segment.text.bytes + (at - begin);
        count = min_u32(64 - at % 64, end - at);
        u64 range = ~0ULL >> (64 - count);
        u64 word = bits[at / 64];
        u64 present = word >> at % 64 & range;
        bits[at / 64] = word | range << at % 64;
        result = max_u32(result, present == range ? REASM_KNOWN : REASM_ADDED);
        if (!present)
            bytes_copy_run(bytes + at, source, count);
        ROLLED
        for (u32 i = 0; present && i < count; i++) {
            if (!(present >> i & 1))
                bytes[at + i] = source[i];
            else if (bytes[at + i] != source[i])
                result = REASM_CONFLICT;
        }
    }
    return result;
}

// Allocates a new buffer for [base, end), and moves the old buffer's bytes in that range to it.
DEVICE_CALL bool reasm_move(const struct pool_user *user, struct reasm_buffer *reasm, u32 base,
                            u32 end, bool evicts) {
    struct reasm_buffer moved = {.base = base};
    if (!buffer_alloc(user, end - base, evicts, &moved.ref))
        return false;
    for (u32 at = seq_before(reasm->base, base) ? base - reasm->base : 0; at < reasm->extent;) {
        at = reasm_seek(user, reasm, at, reasm->extent, true);
        struct text run = reasm_run(user, reasm, reasm->base + at);
        reasm_put(user, &moved, (struct segment){.text = run, .seq = reasm->base + at});
        at += run.length;
    }
    reasm_forget(user, reasm);
    *reasm = moved;
    return true;
}

// Adds a segment that lies at or after `keep_from`, and leaves the buffer locked. Bytes before
// `keep_from` may be discarded. See buffer_alloc for `evicts`.
//
// Distances are unsigned here, since seq_before holds both ways for numbers 2 GiB apart.
DEVICE u32 reasm_add(const struct pool_user *user, struct reasm_buffer *reasm, u32 keep_from,
                     struct segment segment, bool evicts) {
    reasm_lock(user, reasm);
    if (!reasm_reaches(reasm, keep_from)) {
        reasm->base = keep_from;
        reasm->extent = 0;
        if (reasm->ref.word)
            buffer_renew(user, &reasm->ref);
    }
    u32 span = max_u32(segment_end(segment) - keep_from, reasm_end(reasm) - keep_from);
    if (segment.seq - keep_from > LARGE_BUFFER_BYTES || span > LARGE_BUFFER_BYTES)
        return REASM_NO_BUFFER;
    bool fits = reasm->ref.word &&
                (u64)(keep_from - reasm->base) + span <= pool_buffer_bytes(reasm->ref.pool);
    if (!fits && !reasm_move(user, reasm, keep_from, keep_from + span, evicts))
        return REASM_NO_BUFFER;
    return reasm_put(user, reasm, segment);
}

// The functions below add in-order bytes within SMALL_BUFFER_BYTES, in fewer steps.

// Locks the buffer, and returns whether it has all bytes from `seq`, which it must reach, to its
// extent. The load overlaps with the lock, which succeeds only if nobody else has had the buffer.
DEVICE bool reasm_lock_run(const struct pool_user *user, struct reasm_buffer *reasm, u32 seq) {
    struct buffer_ref ref = reasm->ref;
    u32 at = seq - reasm->base;
    u32 count = min_u32(reasm->extent - at, 64 - at % 64);
    if (!ref.word)
        return false;
    u64 absent = ~reasm_bits(user, reasm)[at / 64] >> at % 64 << (64 - count);
    bool is_locked = buffer_lock(user, &ref);
    reasm->ref.word = is_locked ? ref.word : reasm->ref.word;
    return (is_locked & !absent) &&
           reasm_seek(user, reasm, at + count, reasm->extent, false) == reasm->extent;
}

// The buffer must be locked. The bytes count as present only after reasm_extend.
DEVICE void reasm_write_at_end(const struct pool_user *user, const struct reasm_buffer *reasm,
                               struct text text) {
    text_copy(buffer_data(user, reasm->ref) + reasm->extent, text);
}

// The same for a warp, whose lanes share the bytes. Each starts several loads before it waits.
DEVICE void reasm_write_together(const struct pool_user *user, const struct reasm_buffer *reasm,
                                 struct text text) {
    enum { LOADS = 8 };
    u8 *end = buffer_data(user, reasm->ref) + reasm->extent;
    ROLLED
    for (u32 first = lane_index(); first < text.length; first += LOADS * WARP_LANES) {
        u8 loaded[LOADS];
        UNROLLED
        for (u32 load = 0, i = first; load < LOADS; load++, i += WARP_LANES)
            loaded[load] = text.bytes[min_u32(i, text.length - 1)];
        UNROLLED
        for (u32 load = 0, i = first; load < LOADS; load++, i += WARP_LANES)
            if (i < text.length)
                end[i] = loaded[load];
    }
    warp_sync();
}

// One thread writes the first bytes of an empty buffer, and locks it. Returns false if there is
// none.
DEVICE bool reasm_start(const struct pool_user *user, struct reasm_buffer *reasm, u32 base,
                        struct text text) {
    struct buffer_ref ref = reasm->ref;
    if (buffer_lock(user, &ref)) {
        buffer_renew(user, &ref);
    } else {
        struct pool_user own_user = *user; // only these copies need a place on the stack
        struct buffer_ref own_ref = ref;
        if (!buffer_alloc(&own_user, text.length, true, &own_ref))
            return false;
        ref = own_ref;
    }
    *reasm = (struct reasm_buffer){.ref = ref, .base = base};
    reasm_write_at_end(user, reasm, text);
    return true;
}

DEVICE void reasm_extend(const struct pool_user *user, struct reasm_buffer *reasm, u32 bytes) {
    u64 *bits = reasm_bits(user, reasm);
    u32 at = reasm->extent;
    u32 end = reasm->extent += bytes;
    u64 word = at % 64 ? bits[at / 64] : 0;
    ROLLED
    for (u32 count; at < end; at += count, word = 0) {
        count = min_u32(64 - at % 64, end - at);
        bits[at / 64] = word | ~0ULL >> (64 - count) << at % 64;
    }
}
