// Collects host names and the exceptions to them, and builds the set that kernels/search/name_set.h
// searches.
#pragma once

#include "daemon/compile/builder.h"

// What an entry says of the names that it covers. Among entries of the first two ranks, the entry
// with the longest name wins, as in DNS. The other ranks are Adblock's, where the higher rank wins.
enum name_rank {
    RANK_PASSED = 1,
    RANK_LISTED,
    RANK_EXCEPTION,
    RANK_IMPORTANT,
    RANK_IMPORTANT_EXCEPTION,
};

enum name_cover { COVERS_ITSELF = 1, COVERS_BELOW = 2, COVERS_BOTH = COVERS_ITSELF | COVERS_BELOW };

enum { MAX_HOST_BYTES = 253 };

// Writes a name and a NUL as the name would appear on the wire, or returns false if it is not a
// host. It changes `name`.
bool host_spell(char *name, enum name_cover cover, char *host);

// Start with only `builder` set.
struct name_table {
    struct builder *builder;
    struct vector entries; // of struct name_slot, with ranks in place of marks
    struct vector groups;  // only the groups that have exceptions
    size_t group_start;    // the first entry of the group that is being added
};

size_t name_table_count(const struct name_table *table);

// Adds the name if host_spell takes it.
bool name_table_add(struct name_table *table, char *name, enum name_cover cover,
                    enum name_rank rank);

// Drops the entries from `first` on.
void name_table_truncate(struct name_table *table, size_t first);

// How many of the entries from `first` on are not exceptions.
size_t name_table_count_listed(const struct name_table *table, size_t first);

// Ends a group of entries, such as a file. An exception applies only within its group. With
// `subdomains`, each of the entries covers the names below it too.
void name_table_end_group(struct name_table *table, bool subdomains);

// Returns the set's slots, and empties the table.
struct table name_table_build(struct name_table *table);
