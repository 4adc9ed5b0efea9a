// The records of the mirror, which outlasts the flow table. They are a stored format: every later
// release must read them, so docs/saved-state.md describes them, and a change needs a new version.
#pragma once

#include "kernels/abi/flow_table.h"
#include "kernels/flow/tombstones.h"
#include "kernels/util/bytes.h"

// One for each slot of the flow table. It is written as two 16-byte stores, and the process can be
// killed between them, so the first half has a check value of the second.
struct __attribute__((aligned(16))) saved_flow {
    u64 id; // 0 for none
    u32 position;
    u32 state; // the fields and flags below

    u32 detail, second_detail;
    u32 time_and_port;
    u32 series; // the flow's current series of log records
};

// Writes a record of 32 bytes.
DEVICE void saved_store_pair(void *target, const void *source) {
    sys_store_two(target, vec16_pack((const u8 *)source), (u8 *)target + VEC16_BYTES,
                  vec16_pack((const u8 *)source + VEC16_BYTES));
}

// The bit offsets of the fields of `state`. Their values are those of struct flow.
enum {
    SAVED_MODE = 0,
    SAVED_KIND = 2,
    SAVED_BODY_STATE = 4,
    SAVED_ACTION = 7,
    SAVED_GUARD = 9,
    SAVED_CHECK = 24,
};

enum {
    SAVED_OPENED = 1 << 11,
    SAVED_ESTABLISHED = 1 << 12,
    SAVED_CLOSED = 1 << 13,
    SAVED_TUNNEL = 1 << 14,
    SAVED_EXEMPT = 1 << 15,
    SAVED_IN_BODY = 1 << 16,
    SAVED_PARTLY_SENT = 1 << 17,
    SAVED_START_BUFFERED = 1 << 18,
    SAVED_HAS_UNBUFFERED = 1 << 19,
    SAVED_LENGTH_FORK = 1 << 20,
    SAVED_BODY_FORK = 1 << 21,
    SAVED_HAS_RECORDS = 1 << 22,
    SAVED_INCOMPLETE = 1 << 23, // the flow has state that an entry has no room for
};

// HTTP/2 is saved as the last kind of message in a tunnel. That kind, DNS, is never in one.
enum { SAVED_HTTP2 = 3 << SAVED_KIND | SAVED_TUNNEL };

// The unit of an entry's time, by the engine's clock. The time lies above the port's eight bits.
enum { SAVED_TICK_S = 64 };

DEVICE u32 saved_check(const struct saved_flow *entry) {
    u32 sum = (entry->detail * 0x9e3779b1U + entry->second_detail) * 0x85ebca6bU + entry->series;
    return (sum * 0xc2b2ae35U + entry->time_and_port) * 0x9e3779b1U >> SAVED_CHECK;
}

// One for each bucket: the union of its current and previous Bloom filters.
struct __attribute__((aligned(16))) saved_tombstones {
    u32 bits[TOMBSTONE_WORDS];
    u32 time; // in SAVED_TICK_S
    u32 unused;
};

// One for each place in the tables of unfinished datagrams and ClientHellos. Their bytes are not
// saved, only that a receiver has some of them.
struct __attribute__((aligned(16))) saved_partial {
    u64 key;
    u32 seen_s;
    u16 source;
    u8 port;
    u8 is_open;

    u64 client; // for a ClientHello, the ID of its latest addresses and ports
    u64 unused;
};

// The log is a ring of 16-byte units, and a record is this header followed by buffered bytes. The
// oldest records are overwritten first, so a series is whole as long as its first record is there.
struct __attribute__((aligned(16))) log_record {
    u32 slot;
    u32 check; // keyed by the flow's ID, so that a payload cannot pose as a record
    u32 seq;
    u16 length;
    u16 series; // an even number, plus RECORD_IS_FIRST
};

enum { RECORD_IS_FIRST = 1, SERIES_STEP = 2 };

DEVICE u64 log_check_step(u64 check, struct vec16 vector) {
    check = (check ^ vector.low) * 0x9e3779b97f4a7c15;
    return (check ^ check >> 32 ^ vector.high) * 0xbf58476d1ce4e5b9;
}

// Finishes the check value, after log_check_step has seen all of the record's bytes.
DEVICE u32 log_check_end(u64 check, const struct log_record *record) {
    struct vec16 fields = {.low = record->seq, .high = (u64)record->series << 16 | record->length};
    return log_check_step(check, fields) >> 32;
}
