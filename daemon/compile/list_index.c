#include "daemon/compile/list_index.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/compile/literal_text.h"
#include "daemon/compile/name_table.h"
#include "kernels/proto/http_target.h"
#include "kernels/search/name_set.h"

enum { LONGEST_LITERAL_KEY = 16 };

struct entry_range {
    u128 first, last;
    u32 entry;
    u32 furthest; // the range, up to this one, that reaches furthest
};

// Starts like a struct name_slot, so that both are sorted and searched alike.
struct entry_key {
    u32 hash; // of the bytes that a match must start with
    u32 entry;
    u32 at, length; // of the whole pattern or literal, among the index's `bytes`
};

struct list_index {
    const struct kept_list *list;
    bool nocase;
    struct vector ranges[2]; // sorted; the second has IPv6
    struct vector keys, bytes;
    u32 key_lengths; // of literals; each is a power of two, and so a bit
};

_Static_assert(LIST_LITERALS + 1 < MOST_LIST_INDEXES, "a list has a place for each index");

static const struct list_entry *entry_at(const struct list_index *index, size_t number) {
    return (const struct list_entry *)index->list->entries.data + number;
}

static u128 wide(u64 high, u64 low) {
    return (u128)high << 64 | low;
}

static u32 hash_of(struct text text) {
    u32 hash = NAME_HASH_START;
    for (u32 i = 0; i < text.length; i++)
        hash = name_hash_step(hash, text.bytes[i]);
    return hash;
}

// The number of items, sorted by the u32 at `offset` in each, in which that is below `bound`.
static size_t count_below(const struct vector *items, size_t size, size_t offset, u64 bound) {
    size_t low = 0;
    for (size_t high = items->length / size; low < high;) {
        size_t middle = (low + high) / 2;
        u32 value;
        memcpy(&value, (const u8 *)items->data + middle * size + offset, sizeof value);
        if (value < bound)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void add_range(struct vector *ranges, u128 first, u128 last, u32 entry) {
    vector_append(ranges, &(struct entry_range){.first = first, .last = last, .entry = entry},
                  sizeof(struct entry_range));
}

// The line has been read once, and has had its warnings.
static void add_address(struct list_index *index, struct arena *arena, const char *text,
                        u32 entry) {
    static _Thread_local struct reader quiet;
    struct node value = {.kind = NODE_SCALAR, .text = text, .from_list_file = true};
    struct prefix prefix;
    quiet.arena = arena;
    quiet.failed = false;
    if (prefix_read(&quiet, &value, &prefix))
        add_range(&index->ranges[prefix.ip_version == 6],
                  wide(prefix.range.first_high, prefix.range.first_low),
                  wide(prefix.range.last_high, prefix.range.last_low), entry);
    vector_free(&quiet.warnings);
}

// Takes the bytes from `at` to the end of the index's `bytes`.
static void add_key(struct list_index *index, size_t at, u32 key_length, u32 entry) {
    u8 *bytes = (u8 *)index->bytes.data + at;
    struct entry_key key = {.hash = hash_of(text_of(bytes, key_length)),
                            .entry = entry,
                            .at = at,
                            .length = index->bytes.length - at};
    for (u32 i = 0; index->nocase && i < key.length; i++)
        bytes[i] = byte_lower(bytes[i]);
    vector_append(&index->keys, &key, sizeof key);
}

static void add_pattern(struct list_index *index, const char *pattern, bool is_path, u32 entry) {
    struct text text = text_of((const u8 *)pattern, strlen(pattern));
    size_t at = index->bytes.length;
    u8 *room = vector_extend(&index->bytes, text.length);
    text = is_path ? http_normalise_path(text, false, room) : text_copy(room, text);
    index->bytes.length = at + text.length;
    add_key(index, at, text_find(text, '*'), entry);
}

static void add_number(struct list_index *index, const char *text, u32 entry) {
    char *end;
    u64 first = strtoull(text, &end, 0);
    const char *dash = strchr(end, '-');
    if (end == text)
        add_pattern(index, text, false, entry);
    else
        add_range(index->ranges, first, dash ? strtoull(dash + 1, NULL, 0) : first, entry);
}

static void add_literal(struct list_index *index, const char *text, u32 entry) {
    size_t at = index->bytes.length;
    literal_decode(text, &index->bytes);
    u32 key_length = LONGEST_LITERAL_KEY;
    while (key_length > index->bytes.length - at)
        key_length /= 2;
    index->key_lengths |= key_length;
    add_key(index, at, key_length, entry);
}

// Of ranges that start alike, the narrowest comes last.
static int compare_ranges(const void *left, const void *right) {
    const struct entry_range *a = left;
    const struct entry_range *b = right;
    if (a->first != b->first)
        return a->first < b->first ? -1 : 1;
    if (a->last != b->last)
        return a->last > b->last ? -1 : 1;
    return a->entry > b->entry ? -1 : 1;
}

// By the first u32, and then by the second, which rises with the line.
static int compare_keys(const void *left, const void *right) {
    const u32 *a = left;
    const u32 *b = right;
    u32 word = a[0] == b[0];
    return (a[word] > b[word]) - (a[word] < b[word]);
}

static void sort_keys(const struct vector *keys, size_t size) {
    if (keys->length)
        qsort(keys->data, keys->length / size, size, compare_keys);
}

static void sort_ranges(const struct vector *vector) {
    struct entry_range *ranges = vector->data;
    size_t count = VECTOR_COUNT(vector, struct entry_range);
    if (count)
        qsort(ranges, count, sizeof *ranges, compare_ranges);
    for (size_t i = 1; i < count; i++) {
        u32 earlier = ranges[i - 1].furthest;
        ranges[i].furthest = ranges[earlier].last > ranges[i].last ? earlier : i;
    }
}

const struct list_index *list_index_of(struct reader *reader, struct kept_list *list,
                                       enum list_syntax syntax, bool nocase) {
    const struct list_index **known = &list->indexes[syntax + (syntax >= LIST_PATTERNS && nocase)];
    if (*known)
        return *known;
    struct list_index *index = arena_allocate(reader->arena, sizeof *index);
    *index = (struct list_index){.list = list, .nocase = nocase || syntax == LIST_NUMBERS};
    for (u32 i = 0; i < VECTOR_COUNT(&list->entries, struct list_entry); i++) {
        const char *text = kept_list_text(list, entry_at(index, i));
        if (syntax == LIST_ADDRESSES)
            add_address(index, reader->arena, text, i);
        else if (syntax == LIST_NUMBERS)
            add_number(index, text, i);
        else if (syntax == LIST_LITERALS)
            add_literal(index, text, i);
        else if (syntax != LIST_HOSTS)
            add_pattern(index, text, syntax == LIST_PATHS, i);
    }
    sort_keys(&list->names, sizeof(struct name_slot));
    sort_keys(&index->keys, sizeof(struct entry_key));
    for (u32 i = 0; i < COUNT_OF(index->ranges); i++) {
        sort_ranges(&index->ranges[i]);
        arena_adopt(reader->arena, index->ranges[i].data);
    }
    arena_adopt(reader->arena, index->keys.data);
    arena_adopt(reader->arena, index->bytes.data);
    return *known = index;
}

static const struct list_entry *find_range(const struct list_index *index,
                                           const struct vector *vector, u128 value) {
    const struct entry_range *ranges = vector->data;
    size_t low = 0;
    for (size_t high = VECTOR_COUNT(vector, struct entry_range); low < high;) {
        size_t middle = (low + high) / 2;
        if (ranges[middle].first <= value)
            low = middle + 1;
        else
            high = middle;
    }
    if (!low)
        return NULL;
    const struct entry_range *range = &ranges[low - 1];
    range = range->last >= value ? range : &ranges[range->furthest];
    return range->last >= value ? entry_at(index, range->entry) : NULL;
}

const struct list_entry *list_find_address(const struct list_index *index, u32 ip_version,
                                           const u8 *address) {
    u128 value = ip_version == 4 ? frame_u32(address, 0)
                                 : wide(frame_u64(address, 0), frame_u64(address, 8));
    return find_range(index, &index->ranges[ip_version == 6], value);
}

const struct list_entry *list_find_number(const struct list_index *index, u32 number,
                                          const char *name) {
    const struct list_entry *entry = find_range(index, index->ranges, number);
    return entry || !name ? entry
                          : list_find_pattern(index, text_of((const u8 *)name, strlen(name)));
}

// The ranks decide as they do for the name table.
const struct list_entry *list_find_host(const struct list_index *index,
                                        const struct program *program, struct text host) {
    const struct vector *names = &index->list->names;
    const struct name_slot *slots = names->data;
    u8 plain[IPV6_PLAIN_BYTES];
    if (text_find(host, ':') < host.length && ipv6_spell_plainly(host, plain))
        host = text_of(plain, sizeof plain);
    u32 hash = NAME_HASH_START;
    u32 winner = 0;
    u32 winner_at = 0;
    for (u32 start = host.length; start-- > 0;) {
        hash = name_hash_step(hash, host.bytes[start]);
        if (start && host.bytes[start - 1] != '.')
            continue;
        u32 best = winner > RANK_LISTED ? winner : 0;
        for (size_t i = count_below(names, sizeof *slots, 0, hash);
             i < VECTOR_COUNT(names, struct name_slot) && slots[i].hash == hash; i++) {
            u32 rank = start ? slots[i].below : slots[i].itself;
            struct text name = text_of(PROGRAM_AT(program, u8, slots[i].name), slots[i].length);
            if (rank > best && text_equal_nocase(name, text_from(host, start))) {
                winner = best = rank;
                winner_at = slots[i].name;
            }
        }
    }
    if (winner != RANK_LISTED && winner != RANK_IMPORTANT)
        return NULL;
    return entry_at(index, count_below(&index->list->entries, sizeof(struct list_entry),
                                       offsetof(struct list_entry, program_at), winner_at + 1ULL) -
                               1);
}

typedef bool key_test(struct text key, struct text value, bool nocase);

static const struct list_entry *find_key(const struct list_index *index, u32 hash, key_test *test,
                                         struct text value) {
    const struct entry_key *keys = index->keys.data;
    for (size_t i = count_below(&index->keys, sizeof *keys, 0, hash);
         i < VECTOR_COUNT(&index->keys, struct entry_key) && keys[i].hash == hash; i++)
        if (test(text_of((const u8 *)index->bytes.data + keys[i].at, keys[i].length), value,
                 index->nocase))
            return entry_at(index, keys[i].entry);
    return NULL;
}

// The pattern with the longest fixed start wins.
const struct list_entry *list_find_pattern(const struct list_index *index, struct text value) {
    const struct list_entry *found = NULL;
    u32 hash = NAME_HASH_START;
    for (u32 i = 0;; hash = name_hash_step(hash, value.bytes[i++])) {
        const struct list_entry *entry = find_key(index, hash, pattern_matches, value);
        found = entry ? entry : found;
        if (i == value.length)
            return found;
    }
}

static bool starts_with_literal(struct text literal, struct text text, bool nocase) {
    return literal.length <= text.length &&
           (nocase ? text_equal_nocase(literal, text_before(text, literal.length))
                   : memcmp(literal.bytes, text.bytes, literal.length) == 0);
}

// The bytes may start with some of an earlier segment, so the literal that starts last wins.
const struct list_entry *list_find_literal(const struct list_index *index, struct text searched) {
    for (u32 start = searched.length; start-- > 0;) {
        struct text rest = text_from(searched, start);
        for (u32 length = LONGEST_LITERAL_KEY; length; length /= 2) {
            if (!(index->key_lengths & length) || length > rest.length)
                continue;
            const struct list_entry *entry =
                find_key(index, hash_of(text_before(rest, length)), starts_with_literal, rest);
            if (entry)
                return entry;
        }
    }
    return NULL;
}
