// The host's side of a set's hash table; see kernels/abi/sets.h. The CPU engine reads it in place.
#pragma once

#include "daemon/base/memory.h"
#include "kernels/abi/sets.h"

// Beyond so many changed buckets, it is quicker to copy the whole table.
enum { MOST_CHANGED_BUCKETS = 64 };

// A GPU's copy, and what it lacks; see daemon/engine/set_copies.h.
struct set_copy {
    struct set_head *head;
    u64 *slots;
    u32 bucket_count;
    u32 change_count; // stops at one more than `changed` holds
    u32 changed[MOST_CHANGED_BUCKETS];
};

struct set_table {
    struct set_head head; // first, so that a program's pointer leads to the whole table
    u64 *slots;
    u32 bucket_count;
    struct set_hash **items; // for each slot, the start of the caller's struct
    u32 *overflows;          // for each bucket, how many entries have been put beyond it
    struct vector mappings;  // of struct region: `slots`, and those that it outgrew
    struct set_copy copy;
};

bool set_table_init(struct set_table *table, struct error *error);
// No worker may be reading it.
void set_table_free(struct set_table *table);

// Makes room for so many entries in all.
bool set_table_reserve(struct set_table *table, size_t count, struct error *error);

struct set_hash *set_table_find(const struct set_table *table, struct set_hash hash);
// The item must stay where it is until it is removed.
void set_table_insert(struct set_table *table, struct set_hash *item);
void set_table_remove(struct set_table *table, const struct set_hash *item);
