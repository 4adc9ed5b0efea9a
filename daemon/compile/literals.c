#include "daemon/compile/literals.h"

#include <limits.h>
#include <string.h>

// A window that this many literals contain is likely to be common in traffic too.
enum { COMMON = 8 };

struct window {
    u32 late;        // its last four bytes
    u32 suffix, key; // hashes
};

struct indexer {
    const struct builder *builder;
    struct literal *all;
    size_t count;
    u32 stride;              // of the literals of four bytes or more
    struct vector histogram; // of u32: how many windows of all literals have each hash
    u8 rarities[UINT8_MAX + 1];
};

static u32 suffix_bytes(const struct literal *literal) {
    return literal->length >= SUFFIX_BYTES ? SUFFIX_BYTES : min_u32(literal->length, 2);
}

// A literal has one window for each position in a stride.
static u32 stride_of(const struct indexer *indexer, const struct literal *literal) {
    return literal->length >= SUFFIX_BYTES ? indexer->stride : 1;
}

// Of the window that ends at `end`, as an index into `early_masks`. It is the widest that fits, but
// with the long stride all of a literal's windows are equally wide.
static u32 width_index(const struct indexer *indexer, const struct literal *literal, u32 end) {
    u32 room = stride_of(indexer, literal) == 1 ? end : literal->length + 1U - LONG_STRIDE;
    return room >= WIDEST_WINDOW ? 2 : room >= (indexer->stride == 1 ? 6 : 5);
}

// How many bytes a window has before its suffix.
static u32 early_bytes(const struct indexer *indexer, u32 width_index) {
    return width_index == 1 && indexer->stride == LONG_STRIDE ? 1 : 2 * width_index;
}

static u32 early_mask(const struct indexer *indexer, u32 width_index) {
    return ~(0xffffffffULL >> 8 * early_bytes(indexer, width_index));
}

static u32 width_of(const struct indexer *indexer, const struct literal *literal, u32 end) {
    return suffix_bytes(literal) + early_bytes(indexer, width_index(indexer, literal, end));
}

static u32 first_window_end(const struct indexer *indexer, const struct literal *literal) {
    return width_of(indexer, literal, 0);
}

static struct window window_at(const struct indexer *indexer, const struct literal *literal,
                               u32 end) {
    u32 words[2]; // the bytes before a short window are ignored, and lie within the program
    memcpy(words, BUILDER_AT(indexer->builder, u8, literal->bytes + end - sizeof words),
           sizeof words);
    u32 late = window_fold_case(words[1]);
    u32 suffix = window_suffix_hash(late, suffix_bytes(literal));
    u32 mask = early_mask(indexer, width_index(indexer, literal, end));
    return (struct window){late, suffix, window_key(suffix, window_fold_case(words[0]), mask)};
}

static u32 *tally(const struct indexer *indexer, u32 hash) {
    u32 *counts = indexer->histogram.data;
    return &counts[literal_slot(hash, VECTOR_COUNT(&indexer->histogram, u32))];
}

// Returns how many windows there are.
static size_t count_windows(struct indexer *indexer) {
    enum { MAX_SLOTS = 1 << 24 };
    size_t windows = 0;
    for (size_t i = 0; i < indexer->count; i++)
        windows += indexer->all[i].length;
    u32 slots = windows < MAX_SLOTS / 4 ? 4 * windows + 1 : MAX_SLOTS;
    vector_extend(&indexer->histogram, slots * sizeof(u32));
    for (size_t i = 0; i < indexer->count; i++) {
        const struct literal *literal = &indexer->all[i];
        for (u32 end = first_window_end(indexer, literal); end <= literal->length; end++) {
            struct window window = window_at(indexer, literal, end);
            ++*tally(indexer, window.suffix);
            ++*tally(indexer, window.key);
        }
    }
    return windows;
}

// Roughly the bits of information that the byte has in web traffic, whatever its case.
static u32 rarity(u8 byte) {
    static const char *const by_rarity[] = {" et", "aoinsrlc0\"", "dpmuhgfb12<>/=.,:-\n",
                                            "vwyk3456789();\r\t"};
    for (u32 i = 0; i < COUNT_OF(by_rarity); i++)
        if (!byte || strchr(by_rarity[i], byte_lower(byte)))
            return 4 + i;
    return 10;
}

// How often the window is likely to occur in traffic, on a logarithmic scale. One that other
// literals have too is likely to, and would make a long bucket. Its suffix counts most, since the
// sieve sees nothing else.
static int window_cost(const struct indexer *indexer, const struct literal *literal, u32 end) {
    struct window window = window_at(indexer, literal, end);
    const u8 *bytes = BUILDER_AT(indexer->builder, u8, literal->bytes);
    int cost = 4 * highest_bit(*tally(indexer, window.suffix)) +
               4 * highest_bit(*tally(indexer, window.key));
    for (u32 back = 1; back <= width_of(indexer, literal, end); back++)
        cost -= (back <= SUFFIX_BYTES ? 4 : 1) * indexer->rarities[bytes[end - back]];
    return cost;
}

// The histogram is larger than the caches, and is read at random.
static void prefetch_tallies(const struct indexer *indexer, const struct literal *literal) {
    for (u32 end = first_window_end(indexer, literal); end <= literal->length; end++) {
        struct window window = window_at(indexer, literal, end);
        __builtin_prefetch(tally(indexer, window.suffix));
        __builtin_prefetch(tally(indexer, window.key));
    }
}

// Sets `window_end` to the end of the literal's last window.
static void choose_window(const struct indexer *indexer, struct literal *literal) {
    // Each byte after a window may be searched again at the next segment's seam, by a single
    // thread.
    enum { NEAR_THE_END = 16, FAR_PENALTY = 40 };
    u32 width = first_window_end(indexer, literal);
    u32 windows = stride_of(indexer, literal);
    int latest[LONG_STRIDE] = {0};
    int least = INT_MAX;
    prefetch_tallies(indexer, literal);
    for (u32 end = width; end <= literal->length; end++) {
        latest[end % windows] = window_cost(indexer, literal, end);
        int cost = latest[0];
        for (u32 i = 1; i < windows; i++)
            cost = latest[i] > cost ? latest[i] : cost;
        cost += literal->length - end > NEAR_THE_END ? FAR_PENALTY : 0;
        if (end + 1 >= width + windows && cost <= least) {
            literal->window_end = end;
            least = cost;
        }
    }
}

// Returns how many literals a probe would compare, if traffic looked like the literals.
static double choose_windows(struct indexer *indexer) {
    size_t windows = count_windows(indexer);
    u64 compared = 0;
    for (size_t i = 0; i < indexer->count; i++) {
        struct literal *literal = &indexer->all[i];
        choose_window(indexer, literal);
        for (u32 back = 0; back < stride_of(indexer, literal); back++) {
            u32 others =
                *tally(indexer, window_at(indexer, literal, literal->window_end - back).key);
            compared += others >= COMMON && literal->length >= SUFFIX_BYTES ? others : 0;
        }
    }
    vector_free(&indexer->histogram);
    return (double)compared / (double)(windows + 1);
}

// The long stride saves three probes in four, unless it forces literals to take common windows.
static void choose_stride(struct indexer *indexer) {
    const double most_compared = 0.02;
    indexer->stride = LONG_STRIDE;
    for (size_t i = 0; i < indexer->count; i++)
        if (indexer->all[i].length >= SUFFIX_BYTES && indexer->all[i].length < WIDEST_WINDOW)
            indexer->stride = 1;
    if (choose_windows(indexer) > most_compared && indexer->stride == LONG_STRIDE) {
        indexer->stride = 1;
        choose_windows(indexer);
    }
}

static void add_to_class(struct literal_set *set, const struct indexer *indexer,
                         const struct literal *literal) {
    struct window_class *class = set->classes;
    while (class->used && class->suffix_bytes != suffix_bytes(literal))
        class++;
    set->class_count += !class->used;
    class->suffix_bytes = suffix_bytes(literal);
    class->stride = stride_of(indexer, literal);
    class->used |= 1U << width_index(indexer, literal, literal->window_end);
    for (u32 i = 0; i < WINDOW_WIDTHS; i++)
        class->early_masks[i] = early_mask(indexer, i);
}

// A counting sort, which keeps the order of the rules within a bucket.
static void fill_tables(struct builder *builder, const struct literal_set *set,
                        const struct indexer *indexer) {
    u64 *filter = BUILDER_AT(builder, u64, set->filter.offset);
    u32 *suffixes = BUILDER_AT(builder, u32, set->suffixes.offset);
    u32 *buckets = BUILDER_AT(builder, u32, set->buckets.offset);
    for (size_t i = 0; i < indexer->count; i++) {
        const struct literal *literal = &indexer->all[i];
        for (u32 back = 0; back < stride_of(indexer, literal); back++) {
            struct window window = window_at(indexer, literal, literal->window_end - back);
            filter[literal_slot(window.suffix, set->filter.count)] |=
                literal_filter_bits(window.key);
            u64 product = window_suffix_product(window.late);
            suffixes[window_suffix_word(product, set->suffixes.count)] |=
                window_suffix_bits(product);
            buckets[literal_slot(window.key, set->buckets.count)]++;
        }
    }
    for (u32 i = 1; i <= set->buckets.count; i++)
        buckets[i] += buckets[i - 1];
    for (size_t i = indexer->count; i-- > 0;) {
        struct literal filed = indexer->all[i];
        for (u32 back = 0; back < stride_of(indexer, &filed); back++, filed.window_end--) {
            filed.key = window_at(indexer, &filed, filed.window_end).key;
            u32 place = --buckets[literal_slot(filed.key, set->buckets.count)];
            BUILDER_AT(builder, struct literal, set->literals)[place] = filed;
        }
    }
}

struct literal_set literals_compile(struct builder *builder, struct vector *literals) {
    // A sparser Bloom filter would cost more in cache misses than it saves in comparisons.
    enum { MIN_FILTER_WORDS = 1024, WINDOWS_IN_WORD = 3, MOST_SUFFIX_TABLE_WORDS = 1 << 17 };
    struct indexer indexer = {
        .builder = builder,
        .all = literals->data,
        .count = builder->reader->failed ? 0 : VECTOR_COUNT(literals, struct literal)};
    for (u32 byte = 0; byte <= UINT8_MAX; byte++)
        indexer.rarities[byte] = rarity(byte);
    choose_stride(&indexer);
    struct literal_set set = {0};
    u32 windows = 0;
    for (size_t i = 0; i < indexer.count; i++) {
        const struct literal *literal = &indexer.all[i];
        u32 stride = stride_of(&indexer, literal);
        windows += stride;
        add_to_class(&set, &indexer, literal);
        set.longest = max_u32(set.longest, literal->length);
        set.stride = max_u32(set.stride, stride);
        set.most_after_window =
            max_u32(set.most_after_window, literal->length - literal->window_end + stride - 1);
    }
    // With four times the probes, each must be wrong less often.
    set.filter.count =
        max_u32(indexer.stride == 1 ? windows : windows / WINDOWS_IN_WORD, MIN_FILTER_WORDS);
    set.suffixes.count = MIN_FILTER_WORDS;
    while (set.suffixes.count < min_u32(windows, MOST_SUFFIX_TABLE_WORDS))
        set.suffixes.count *= 2;
    set.buckets.count = windows + 1;
    set.suffixes.offset = builder_add(builder, NULL, set.suffixes.count * sizeof(u32));
    set.filter.offset = builder_add(builder, NULL, set.filter.count * sizeof(u64));
    set.buckets.offset = builder_add(builder, NULL, (set.buckets.count + 1) * sizeof(u32));
    set.literals = builder_add(builder, NULL, windows * sizeof(struct literal));
    if (!builder->reader->failed)
        fill_tables(builder, &set, &indexer);
    vector_free(literals);
    return set;
}
