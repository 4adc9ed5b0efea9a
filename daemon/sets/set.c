#include "daemon/sets/set.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/memory_guard.h"
#include "daemon/compile/prefix.h"
#include "kernels/search/host_sets.h"
#include "kernels/util/ipv6_text.h"

struct entry {
    struct set_hash hash; // first, as the table's items are
    u64 expires_ms;
    u32 place; // in the heap
    u8 key_length;
    u8 key[];
};

static struct entry **heap_of(const struct set *set) {
    return (struct entry **)set->heap.data;
}

size_t set_count(const struct set *set) {
    return VECTOR_COUNT(&set->heap, struct entry *);
}

static void heap_put(struct entry **heap, size_t place, struct entry *entry) {
    heap[place] = entry;
    entry->place = place;
}

// Puts the entry at the vacant place, or as far above or below it as its expiry demands.
static void heap_settle(struct set *set, size_t place, struct entry *entry) {
    struct entry **heap = heap_of(set);
    for (; place && heap[(place - 1) / 2]->expires_ms > entry->expires_ms; place = (place - 1) / 2)
        heap_put(heap, place, heap[(place - 1) / 2]);
    for (size_t child; (child = 2 * place + 1) < set_count(set); place = child) {
        if (child + 1 < set_count(set) && heap[child + 1]->expires_ms < heap[child]->expires_ms)
            child++;
        if (heap[child]->expires_ms >= entry->expires_ms)
            break;
        heap_put(heap, place, heap[child]);
    }
    heap_put(heap, place, entry);
}

static u32 length_bit_of(const u8 *key, u32 key_length) {
    return key[0] + (key_length == 1 + 4 ? 0 : SET_FIRST_IPV6_LENGTH);
}

static struct set_hash hash_of(const struct set *set, struct set_record record) {
    const u64 *secret = set->table.head.secret;
    struct text value = text_of(record.key + 1, record.key_length - 1);
    if (set->type == SET_OF_ADDRESSES) {
        u128 address = address_value(value.length == 4 ? 4 : 6, value.bytes);
        return set_hash_prefix(secret, address >> 64, (u64)address,
                               length_bit_of(record.key, record.key_length));
    }
    u8 plain[IPV6_PLAIN_BYTES];
    if (memchr(value.bytes, ':', value.length) && ipv6_spell_plainly(value, plain))
        value = text_of(plain, sizeof plain);
    struct host_hasher hasher = {.sip = sip_start(secret)};
    for (u32 i = value.length; i-- > 0;)
        host_hasher_take(&hasher, value.bytes[i]);
    return host_hash_so_far(&hasher, record.key[0] * SET_ITSELF);
}

static void count_length(struct set *set, const struct entry *entry, int change) {
    if (set->type != SET_OF_ADDRESSES)
        return;
    u32 bit = length_bit_of(entry->key, entry->key_length);
    u64 *word = &set->table.head.lengths[bit / 64];
    set->length_counts[bit] += change;
    if ((set->length_counts[bit] > 0) != (*word >> bit % 64 & 1))
        sys_store_u64(word, *word ^ 1ULL << bit % 64);
}

static void remove_entry(struct set *set, struct entry *entry) {
    struct entry *last = heap_of(set)[set_count(set) - 1];
    set->heap.length -= sizeof(struct entry *);
    if (last != entry)
        heap_settle(set, entry->place, last);
    set_table_remove(&set->table, &entry->hash);
    count_length(set, entry, -1);
    free(entry);
}

static bool add_entry(struct set *set, struct set_record record, struct set_hash hash,
                      struct error *error) {
    enum { CHECK_INTERVAL = 16 * 1024 };
    size_t count = set_count(set);
    size_t bytes = offsetof(struct entry, key) + record.key_length;
    // The heap may double, and the file may be written anew.
    if (count % CHECK_INTERVAL == CHECK_INTERVAL - 1 && !memory_has_room(2 * count * bytes))
        return fail(error, "out of memory for more than %zu entries", count);
    if (!set_table_reserve(&set->table, count + 1, error))
        return false;
    struct entry *entry = allocate(1, bytes < sizeof *entry ? sizeof *entry : bytes);
    entry->hash = hash;
    entry->expires_ms = record.expires_ms;
    entry->key_length = record.key_length;
    memcpy(entry->key, record.key, record.key_length);
    vector_extend(&set->heap, sizeof(struct entry *));
    heap_settle(set, count, entry);
    set_table_insert(&set->table, &entry->hash);
    count_length(set, entry, 1);
    return true;
}

enum set_change set_apply(struct set *set, struct set_record record, u64 now_ms, size_t max_entries,
                          struct error *error) {
    struct set_hash hash = hash_of(set, record);
    struct entry *entry = (struct entry *)set_table_find(&set->table, hash);
    if (record.expires_ms <= now_ms) {
        if (!entry)
            return SET_ABSENT;
        remove_entry(set, entry);
        return SET_REMOVED;
    }
    if (entry) {
        entry->expires_ms = record.expires_ms;
        heap_settle(set, entry->place, entry);
        return SET_RENEWED;
    }
    if (set_count(set) < max_entries)
        return add_entry(set, record, hash, error) ? SET_ADDED : SET_REFUSED;
    fail(error, "the set is full; raise its max_entries, which is %zu, and reload", max_entries);
    return SET_REFUSED;
}

u64 set_next_expiry_ms(const struct set *set) {
    return set_count(set) ? heap_of(set)[0]->expires_ms : SET_EXPIRES_NEVER;
}

size_t set_expire(struct set *set, u64 now_ms, size_t most) {
    size_t count = 0;
    for (; count < most && set_count(set) && set_next_expiry_ms(set) <= now_ms; count++)
        remove_entry(set, heap_of(set)[0]);
    return count;
}

void set_write_all(const struct set *set, struct set_writer *writer) {
    set_write_first_line(writer, set->type);
    for (size_t i = 0; i < set_count(set); i++) {
        const struct entry *entry = heap_of(set)[i];
        set_write_record(writer, (struct set_record){.expires_ms = entry->expires_ms,
                                                     .key = entry->key,
                                                     .key_length = entry->key_length});
    }
}

bool set_init(struct set *set, enum set_type type, struct error *error) {
    *set = (struct set){.type = type};
    return set_table_init(&set->table, error);
}

void set_free(struct set *set) {
    for (size_t i = 0; i < set_count(set); i++)
        free(heap_of(set)[i]);
    vector_free(&set->heap);
    set_table_free(&set->table);
}
