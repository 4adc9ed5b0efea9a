// The records of the mirror, which outlasts the flow table. They are a stored format: every later
// release must read them, so docs/saved-state.md describes them, and a change needs a new version.
#pragma once

#include "kernels/flow/tombstones.h"
#include "kernels/util/bytes.h"

// One for each place of the flow table. It is written as two vec16s, and a process can be killed
// between them, so the first has a check of the second.
struct __attribute__((aligned(16))) mark {
    u64 id; // 0 for none
    u32 position;
    u32 state; // the fields and flags below

    u32 detail, second_detail;
    u32 time_and_port;
    u32 series; // of its records in the log
};

// Where the fields of `state` start. They hold the values of the flow's own.
enum {
    MARK_MODE = 0,
    MARK_KIND = 2,
    MARK_CHUNK_STATE = 4,
    MARK_ACTION = 7,
    MARK_GUARD = 9,
    MARK_CHECK = 24,
};

enum {
    MARK_OPENED = 1 << 11,
    MARK_ESTABLISHED = 1 << 12,
    MARK_CLOSED = 1 << 13,
    MARK_TUNNEL = 1 << 14,
    MARK_EXCUSED = 1 << 15,
    MARK_IN_BODY = 1 << 16,
    MARK_PARTLY_SENT = 1 << 17,
    MARK_HOLDS_START = 1 << 18,
    MARK_HAS_UNHELD = 1 << 19,
    MARK_BODY_FORK = 1 << 20,
    MARK_CHUNKS_FORK = 1 << 21,
    MARK_HAS_RECORDS = 1 << 22,
    MARK_INCOMPLETE = 1 << 23, // the flow has state that a mark has no room for
};

// A mark's time counts these, by the engine's clock, above the eight bits of the port.
enum { MARK_TICK_S = 64 };

DEVICE u32 mark_check(const struct mark *mark) {
    u32 sum = (mark->detail * 0x9e3779b1U + mark->second_detail) * 0x85ebca6bU + mark->series;
    return (sum * 0xc2b2ae35U + mark->time_and_port) * 0x9e3779b1U >> MARK_CHECK;
}

// One for each bucket, with both of its periods.
struct __attribute__((aligned(16))) tombstone_mark {
    u32 bits[TOMBSTONE_WORDS];
    u32 time; // in MARK_TICK_S
    u32 unused;
};

// The log is a ring of vec16s. A record is one of these, and then bytes that a flow holds.
// The ring overwrites the oldest first, so a series is whole as long as its first record is there.
struct __attribute__((aligned(16))) log_record {
    u32 place;
    u32 check; // keyed by the flow's ID, so that a payload cannot pose as a record
    u32 seq;
    u16 length;
    u16 series; // an even number, plus RECORD_IS_FIRST
};

enum { RECORD_IS_FIRST = 1, SERIES_STEP = 2 };

DEVICE u64 log_check_step(u64 check, struct vec16 vec16) {
    check = (check ^ vec16.low) * 0x9e3779b97f4a7c15;
    return (check ^ check >> 32 ^ vec16.high) * 0xbf58476d1ce4e5b9;
}

// After all of the record's bytes.
DEVICE u32 log_check_end(u64 check, const struct log_record *record) {
    struct vec16 fields = {record->seq, (u64)record->series << 16 | record->length};
    return log_check_step(check, fields) >> 32;
}

// All but `log_end` lie in host memory.
struct mirror {
    struct mark *marks; // NULL if there is no mirror
    struct tombstone_mark *tombstones;
    struct vec16 *log;
    u32 *log_end;    // the vec16s that have been written, ever
    u32 log_vectors; // a power of two
};
