#include "daemon/sets/table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "daemon/base/memory_guard.h"
#include "gpuwire/device/atomics.h"

enum { LEAST_BUCKETS = 128, ENTRIES_FOR_EACH_BUCKET = SET_BUCKET_SLOTS / 2 };

static u32 bucket_after(const struct set_table *table, struct set_hash hash, u32 steps) {
    return (hash.bucket + steps) & (table->bucket_count - 1);
}

static void store_slot(struct set_table *table, size_t slot, u64 word) {
    struct set_copy *copy = &table->copy;
    sys_store_u64(&table->slots[slot], word);
    if (copy->change_count < MOST_CHANGED_BUCKETS)
        copy->changed[copy->change_count] = slot / SET_BUCKET_SLOTS;
    copy->change_count += copy->change_count <= MOST_CHANGED_BUCKETS;
}

// Counting the entries that passed a bucket by lets one be removed without a tombstone.
static void count_overflow(struct set_table *table, u32 bucket, int change) {
    size_t first = (size_t)bucket * SET_BUCKET_SLOTS;
    table->overflows[bucket] += change;
    if ((table->overflows[bucket] > 0) != (table->slots[first] & SET_OVERFLOWED))
        store_slot(table, first, table->slots[first] ^ SET_OVERFLOWED);
}

// Returns the slot of the bucket that holds `word`, or -1.
static ptrdiff_t slot_with(const struct set_table *table, u32 bucket, u64 word) {
    const u64 *first = table->slots + (size_t)bucket * SET_BUCKET_SLOTS;
    for (const u64 *slot = first; slot < first + SET_BUCKET_SLOTS; slot++)
        if ((*slot & ~(u64)SET_OVERFLOWED) == word)
            return slot - table->slots;
    return -1;
}

// Finds the first slot on the item's way that holds `old`, and changes the count of each bucket
// before it.
static ptrdiff_t replace(struct set_table *table, struct set_hash hash, u64 old, u64 new,
                         int change) {
    for (u32 steps = 0;; steps++) {
        u32 bucket = bucket_after(table, hash, steps);
        ptrdiff_t slot = slot_with(table, bucket, old);
        if (slot >= 0) {
            store_slot(table, slot, (table->slots[slot] & SET_OVERFLOWED) | new);
            return slot;
        }
        count_overflow(table, bucket, change);
    }
}

void set_table_insert(struct set_table *table, struct set_hash *item) {
    table->items[replace(table, *item, 0, item->slot, 1)] = item;
}

void set_table_remove(struct set_table *table, const struct set_hash *item) {
    table->items[replace(table, *item, item->slot, 0, -1)] = NULL;
}

struct set_hash *set_table_find(const struct set_table *table, struct set_hash hash) {
    for (u32 steps = 0; steps < table->bucket_count; steps++) {
        u32 bucket = bucket_after(table, hash, steps);
        ptrdiff_t slot = slot_with(table, bucket, hash.slot);
        if (slot >= 0)
            return table->items[slot];
        if (!(table->slots[(size_t)bucket * SET_BUCKET_SLOTS] & SET_OVERFLOWED))
            break;
    }
    return NULL;
}

// The old slots stay mapped, since a worker may be in the middle of a search there.
bool set_table_reserve(struct set_table *table, size_t count, struct error *error) {
    if (count <= (size_t)table->bucket_count * ENTRIES_FOR_EACH_BUCKET)
        return true;
    size_t slot_count = power_of_two_from(count) / ENTRIES_FOR_EACH_BUCKET * SET_BUCKET_SLOTS;
    struct region region;
    if (!memory_has_room(slot_count * (sizeof *table->slots + sizeof(void *) + 1)))
        return fail(error, "out of memory for a table of %zu entries", count);
    if (!region_map_lazily(&region, slot_count * sizeof *table->slots, error))
        return false;
    vector_append(&table->mappings, &region, sizeof region);

    struct set_hash **items = table->items;
    size_t old_slot_count = (size_t)table->bucket_count * SET_BUCKET_SLOTS;
    free(table->overflows);
    table->slots = region.start;
    table->bucket_count = slot_count / SET_BUCKET_SLOTS;
    table->items = (struct set_hash **)allocate(slot_count, sizeof(void *));
    table->overflows = allocate(table->bucket_count, sizeof *table->overflows);
    for (size_t i = 0; i < old_slot_count; i++) {
        enum { AHEAD = 32 };
        __builtin_prefetch(items[(i + AHEAD) & (old_slot_count - 1)]);
        if (items[i])
            set_table_insert(table, items[i]);
    }
    free((void *)items);
    sys_release_fence();
    sys_store_u64(&table->head.slots, (u64)table->slots | lowest_bit(table->bucket_count));
    return true;
}

bool set_table_init(struct set_table *table, struct error *error) {
    *table = (struct set_table){0};
    if (getrandom(table->head.secret, sizeof table->head.secret, 0) != sizeof table->head.secret)
        return fail(error, "cannot get a secret for a set: %s", strerror(errno));
    return set_table_reserve(table, (size_t)LEAST_BUCKETS * ENTRIES_FOR_EACH_BUCKET, error);
}

void set_table_free(struct set_table *table) {
    regions_unmap(&table->mappings);
    free((void *)table->items);
    free(table->overflows);
}
