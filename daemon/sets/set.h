// A set in memory: its entries with their expiry, and the table that the workers search.
#pragma once

#include "daemon/sets/format.h"
#include "daemon/sets/table.h"

struct set {
    struct set_table table;
    enum set_type type;
    struct vector heap; // of pointers to all entries, the next to expire first
    u32 length_counts[64 * SET_LENGTH_WORDS]; // how many prefixes stand behind each bit of the head
};

// What a record did.
enum set_change {
    SET_ADDED,
    SET_RENEWED,
    SET_REMOVED,
    SET_ABSENT, // it removes a key that the set lacks
    SET_REFUSED,
    SET_CHANGE_COUNT,
};

bool set_init(struct set *set, enum set_type type, struct error *error);
// No worker may be reading it.
void set_free(struct set *set);

size_t set_count(const struct set *set);

// The record must be valid for the set's type. It is refused, with an error, if the set has
// `max_entries` or memory is short.
enum set_change set_apply(struct set *set, struct set_record record, u64 now_ms, size_t max_entries,
                          struct error *error);

// Removes up to `most` entries that have expired by then, and returns their number.
size_t set_expire(struct set *set, u64 now_ms, size_t most);
u64 set_next_expiry_ms(const struct set *set);

// Writes the first line, and a record for each entry.
void set_write_all(const struct set *set, struct set_writer *writer);
