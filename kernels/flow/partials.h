// A table of messages that arrive in parts and in any order: fragmented IP packets, or QUIC's
// ClientHellos. Any reader may add a part, under the lock of the message's bucket.
//
// No part waits, so the receiver has all but the last. A message must therefore not be forgotten
// while the receiver still waits for it. One that is evicted leaves a tombstone, and its further
// parts are refused. The next engine learns from the mirror which messages to refuse likewise.
#pragma once

#include "kernels/abi/flow_table.h"
#include "kernels/abi/verdict.h"
#include "kernels/flow/saved_format.h"
#include "kernels/util/text.h"

enum {
    PARTIAL_WAYS = 4,
    PARTIAL_SECONDS = 64, // RFC 8200 section 4.5 has receivers wait 60
    PARTIAL_BYTES = 16384,
    PARTIAL_LEAD_BYTES = 512, // before those, for headers
    PARTIAL_TOMBSTONE_WORDS = 2048,
};

// Those before PARTIAL_OPEN may be forgotten at any time.
enum partial_state {
    PARTIAL_FREE,
    PARTIAL_SETTLED, // nothing that is still to come needs the earlier parts
    PARTIAL_OPEN,
    PARTIAL_LOST, // an earlier engine has passed some of its parts
    PARTIAL_BLOCKED,
    PARTIAL_IN_USE, // a packet on its way through the stages points to its bytes
};

struct partial {
    u64 key;
    u32 seen_s;
    u16 source;
    u8 port;
    u8 state;
};

// Two bits for each key, in the filter of its period. Those of the period before still count.
struct partial_tombstones {
    u32 periods[2], counts[2];
    u32 bits[2][PARTIAL_TOMBSTONE_WORDS];
};

struct __attribute__((aligned(128))) partial_bucket {
    struct partial ways[PARTIAL_WAYS];
    u32 lock;
    struct partial_tombstones tombstones;
};

struct __attribute__((aligned(128))) partial_buffer {
    u32 extent;    // the marks from here on are not in use, and may hold anything
    u32 cause;     // of the block
    u64 notes[15]; // for the table's user, and zero at first
    u8 bytes[PARTIAL_LEAD_BYTES + PARTIAL_BYTES + VEC16_BYTES];
    u32 marks[PARTIAL_BYTES / 32]; // a bit for each byte, or larger unit, that has arrived
};

// A message whose bucket is locked.
struct partial_ref {
    struct partial_bucket *bucket;
    struct partial *partial; // NULL if there is none
    struct partial_buffer *buffer;
    u32 index;
};

// `bucket` is NULL if another thread has the lock. The caller must then return from an out-of-line
// function before it tries again. If it spun here, the lanes of its warp that have their locks
// would wait for it, and hold them meanwhile.
DEVICE struct partial_ref partial_try_index(const struct partial_table *table, u32 index) {
    struct partial_bucket *bucket = &table->buckets[index / PARTIAL_WAYS];
    bool locked = !dev_load(&bucket->lock) && dev_try_lock(&bucket->lock, 0);
    return (struct partial_ref){.bucket = locked ? bucket : NULL,
                                .partial = &bucket->ways[index % PARTIAL_WAYS],
                                .buffer = &table->buffers[index],
                                .index = index};
}

DEVICE void partial_unlock(struct partial_ref ref) {
    dev_unlock(&ref.bucket->lock, 0);
}

// Call it before unlocking a message whose state was `before`. Most ClientHellos are never open.
DEVICE void partial_save(const struct partial_table *table, struct partial_ref ref, u32 before,
                         u64 client) {
    const struct partial *partial = ref.partial;
    if (!table->saved || max_u32(before, partial->state) < PARTIAL_OPEN)
        return;
    struct saved_partial entry = {.key = partial->key,
                                  .seen_s = partial->seen_s,
                                  .source = partial->source,
                                  .port = partial->port,
                                  .is_open = partial->state >= PARTIAL_OPEN,
                                  .client = client};
    saved_store_pair(&table->saved[ref.index], &entry);
}

DEVICE u32 partial_state_at(const struct partial *partial, u32 now_s) {
    bool expired = (int)(now_s - partial->seen_s) > PARTIAL_SECONDS;
    return expired && partial->state != PARTIAL_IN_USE ? (u32)PARTIAL_FREE : partial->state;
}

DEVICE u32 partial_tombstone_bit(u64 key, u32 which) {
    return (u32)(key >> 16 * which) % (PARTIAL_TOMBSTONE_WORDS * 32);
}

DEVICE void partial_bury(struct partial_tombstones *tombstones, u64 key, u32 now_s) {
    u32 period = now_s / PARTIAL_SECONDS;
    u32 *bits = tombstones->bits[period % 2];
    if (tombstones->periods[period % 2] != period) {
        tombstones->counts[period % 2] = 0;
        ROLLED
        for (u32 i = 0; i < PARTIAL_TOMBSTONE_WORDS; i++)
            bits[i] = 0;
    }
    tombstones->counts[period % 2]++;
    tombstones->periods[period % 2] = period;
    for (u32 which = 0; which < 2; which++)
        bits[partial_tombstone_bit(key, which) / 32] |= 1U
                                                        << partial_tombstone_bit(key, which) % 32;
}

DEVICE bool partial_is_buried(const struct partial_tombstones *tombstones, u64 key, u32 now_s) {
    u32 first = partial_tombstone_bit(key, 0);
    u32 second = partial_tombstone_bit(key, 1);
    bool buried = false;
    for (u32 i = 0; i < 2; i++)
        buried |= (int)(now_s / PARTIAL_SECONDS - tombstones->periods[i]) <= 1 &&
                  tombstones->bits[i][first / 32] >> first % 32 &
                      tombstones->bits[i][second / 32] >> second % 32 & 1;
    return buried;
}

DEVICE void partial_restart(struct partial_ref ref) {
    ref.partial->state = PARTIAL_SETTLED;
    ref.buffer->extent = 0;
    bytes_clear_words(ref.buffer->notes, sizeof ref.buffer->notes);
}

// The way that a new message takes, or PARTIAL_WAYS. A source that has half of a bucket evicts only
// its own messages, and only while few other keys would be mistaken for their tombstones.
DEVICE u32 partial_choose_way(const struct partial_bucket *bucket, struct partial wanted) {
    enum { FEW_TOMBSTONES = PARTIAL_TOMBSTONE_WORDS / 2 };
    u32 best = ~0U;
    u32 best_own = ~0U;
    u32 own = 0;
    ROLLED
    for (u32 way = 0; way < PARTIAL_WAYS; way++) {
        const struct partial *other = &bucket->ways[way];
        u32 state = partial_state_at(other, wanted.seen_s);
        u32 age = min_u32(wanted.seen_s - other->seen_s + 1, 0xff); // another clock may be ahead
        u32 rank = (min_u32(state, PARTIAL_OPEN) << 8 | (0xff - age)) * PARTIAL_WAYS + way;
        if (state == PARTIAL_IN_USE)
            continue;
        best = min_u32(best, rank);
        if (state >= PARTIAL_OPEN && other->source == wanted.source) {
            best_own = min_u32(best_own, rank);
            own++;
        }
    }
    if (own < PARTIAL_WAYS / 2)
        return ~best ? best % PARTIAL_WAYS : (u32)PARTIAL_WAYS;
    u32 period = wanted.seen_s / PARTIAL_SECONDS;
    bool few = bucket->tombstones.periods[period % 2] != period ||
               bucket->tombstones.counts[period % 2] < FEW_TOMBSTONES;
    return few ? best_own % PARTIAL_WAYS : (u32)PARTIAL_WAYS;
}

// Starts an empty message in the locked bucket whose first index is `first`. Returns its way, or
// PARTIAL_WAYS with a cause.
DEVICE_CALL u32 partial_add_way(const struct partial_table *table, u32 first, struct partial wanted,
                                enum undecided_cause *cause) {
    struct partial_bucket *bucket = &table->buckets[first / PARTIAL_WAYS];
    bool buried = partial_is_buried(&bucket->tombstones, wanted.key, wanted.seen_s);
    u32 way = buried ? (u32)PARTIAL_WAYS : partial_choose_way(bucket, wanted);
    *cause = buried ? CAUSE_BUFFER_EVICTED : CAUSE_NO_BUFFER;
    if (way == PARTIAL_WAYS)
        return way;
    struct partial *partial = &bucket->ways[way];
    if (partial_state_at(partial, wanted.seen_s) >= PARTIAL_OPEN)
        partial_bury(&bucket->tombstones, partial->key, wanted.seen_s);
    *partial = wanted;
    partial_restart(
        (struct partial_ref){.partial = partial, .buffer = &table->buffers[first + way]});
    return way;
}

DEVICE u32 partial_bucket_index(const struct partial_table *table, u64 key) {
    return (key >> 32) * table->bucket_count >> 32;
}

// Finds the message with that key and port, or starts an empty one. See partial_try_index for the
// lock. If there is no message, `*cause` says why.
DEVICE_CALL struct partial_ref partial_try(const struct partial_table *table, struct partial wanted,
                                           enum undecided_cause *cause) {
    u32 first = partial_bucket_index(table, wanted.key) * PARTIAL_WAYS;
    struct partial_ref ref = partial_try_index(table, first);
    if (!ref.bucket)
        return ref;
    struct partial *ways = ref.partial;
    u32 way = 0;
    while (way < PARTIAL_WAYS && (ways[way].key != wanted.key || ways[way].port != wanted.port ||
                                  !partial_state_at(&ways[way], wanted.seen_s)))
        way++;
    *cause = CAUSE_NOT_RESTORED;
    if (way == PARTIAL_WAYS)
        way = partial_add_way(table, first, wanted, cause);
    if (way == PARTIAL_WAYS || ways[way].state == PARTIAL_LOST)
        return (struct partial_ref){.bucket = ref.bucket};
    ref.partial += way;
    ref.buffer += way;
    ref.index += way;
    return ref;
}

DEVICE u8 *partial_bytes(struct partial_buffer *buffer) {
    return buffer->bytes + PARTIAL_LEAD_BYTES;
}

// The bits of a word of marks that lie in [begin, end).
DEVICE u32 partial_marks_within(u32 word, u32 begin, u32 end) {
    u32 from = ~0U << (begin - min_u32(begin, 32 * word));
    return end - 32 * word < 32 ? from & ((1U << end % 32) - 1) : from;
}

DEVICE_CALL bool partial_has_any(const struct partial_buffer *buffer, u32 begin, u32 end) {
    u32 found = 0;
    end = min_u32(end, buffer->extent);
    ROLLED
    for (u32 word = begin / 32; 32 * word < end; word++)
        found |= buffer->marks[word] & partial_marks_within(word, begin, end);
    return found;
}

DEVICE_CALL void partial_mark(struct partial_buffer *buffer, u32 begin, u32 end) {
    u32 used = (buffer->extent + 31) / 32;
    ROLLED
    for (u32 word = used; word < begin / 32; word++)
        buffer->marks[word] = 0;
    ROLLED
    for (u32 word = begin / 32; 32 * word < end; word++)
        buffer->marks[word] =
            (word < used ? buffer->marks[word] : 0) | partial_marks_within(word, begin, end);
    buffer->extent = max_u32(buffer->extent, end);
}

// The number of marks before the first gap.
DEVICE_CALL u32 partial_run(const struct partial_buffer *buffer) {
    ROLLED
    for (u32 word = 0; 32 * word < buffer->extent; word++)
        if (~buffer->marks[word])
            return 32 * word + lowest_bit(~buffer->marks[word]);
    return buffer->extent;
}

// For a buffer with a mark for each byte. Returns false if the text differs from earlier bytes.
DEVICE_CALL bool partial_add(struct partial_buffer *buffer, u32 offset, struct text text) {
    u8 *to = partial_bytes(buffer) + offset;
    u32 end = offset + text.length;
    if (partial_has_any(buffer, offset, end)) {
        u32 differences = 0;
        for (u32 at = offset, known = min_u32(end, buffer->extent); at < known; at++)
            differences |= buffer->marks[at / 32] >> at % 32 & 1
                               ? to[at - offset] ^ text.bytes[at - offset]
                               : 0;
        if (differences)
            return false;
    }
    text_copy(to, text);
    partial_mark(buffer, offset, end);
    return true;
}
