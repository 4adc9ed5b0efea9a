#include "daemon/compile/literals.h"

#include <string.h>

// The widest hash window of which the literal can hold one for each position in a stride.
static u32 window_width(const struct literal *literal) {
    if (literal->length >= WIDEST_WINDOW + LITERAL_STRIDE - 1)
        return WIDEST_WINDOW;
    if (literal->length >= WIDE_WINDOW + LITERAL_STRIDE - 1)
        return WIDE_WINDOW;
    return literal->length >= 4 ? 4 : min_u32(literal->length, 2);
}

static u32 window_count(const struct literal *literal) {
    return window_width(literal) >= WIDE_WINDOW ? LITERAL_STRIDE : 1;
}

static struct window_hash hash_at(const struct builder *builder, const struct literal *literal,
                                  u32 end) {
    u64 bytes; // the bytes before a short window are ignored, and lie within the program
    memcpy(&bytes, BUILDER_AT(builder, u8, literal->bytes + end - sizeof bytes), sizeof bytes);
    return window_hash_of(bytes, window_width(literal));
}

// Returns a vector of u32: how many windows of all literals have each hash.
static struct vector count_windows(const struct builder *builder, const struct literal *all,
                                   size_t count) {
    enum { MAX_SLOTS = 1 << 24 };
    size_t windows = 0;
    for (size_t i = 0; i < count; i++)
        windows += all[i].length;
    u32 slots = windows < MAX_SLOTS / 4 ? 4 * windows + 1 : MAX_SLOTS;
    struct vector histogram = {0};
    u32 *counts = vector_extend(&histogram, slots * sizeof *counts);
    for (size_t i = 0; i < count; i++) {
        for (u32 end = window_width(&all[i]); end <= all[i].length; end++) {
            struct window_hash hash = hash_at(builder, &all[i], end);
            counts[literal_slot(hash.word, slots)]++;
            counts[literal_slot(hash.key, slots)]++;
        }
    }
    return histogram;
}

// Each literal takes the windows that the fewest others have, so that a common prefix or suffix
// makes no long bucket. Sets `window_end` to the end of the literal's last window.
static void choose_windows(const struct builder *builder, struct literal *all, size_t count) {
    struct vector histogram = count_windows(builder, all, count);
    const u32 *counts = histogram.data;
    u32 slots = VECTOR_COUNT(&histogram, u32);
    for (size_t i = 0; i < count; i++) {
        u32 width = window_width(&all[i]);
        u32 windows = window_count(&all[i]);
        u64 latest[LITERAL_STRIDE] = {0};
        u64 least = ~0ULL;
        for (u32 end = width; end <= all[i].length; end++) {
            struct window_hash hash = hash_at(builder, &all[i], end);
            latest[end % windows] =
                (u64)counts[literal_slot(hash.word, slots)] + counts[literal_slot(hash.key, slots)];
            _Static_assert(LITERAL_STRIDE == 4, "the sum has a term for each window");
            u64 sum = latest[0] + latest[1] + latest[2] + latest[3];
            if (end + 1 >= width + windows && sum <= least) {
                all[i].window_end = end;
                least = sum;
            }
        }
    }
    vector_free(&histogram);
}

// A counting sort, which keeps the order of the rules within a bucket.
static void fill_tables(struct builder *builder, const struct literal_set *set,
                        const struct literal *all, size_t count) {
    u64 *filter = BUILDER_AT(builder, u64, set->filter.offset);
    u32 *buckets = BUILDER_AT(builder, u32, set->buckets.offset);
    for (size_t i = 0; i < count; i++) {
        for (u32 early = 0; early < window_count(&all[i]); early++) {
            struct window_hash hash = hash_at(builder, &all[i], all[i].window_end - early);
            filter[literal_slot(hash.word, set->filter.count)] |= literal_filter_bits(hash.key);
            buckets[literal_slot(hash.key, set->buckets.count)]++;
        }
    }
    for (u32 i = 1; i <= set->buckets.count; i++)
        buckets[i] += buckets[i - 1];
    for (size_t i = count; i-- > 0;) {
        struct literal filed = all[i];
        for (u32 early = 0; early < window_count(&filed); early++, filed.window_end--) {
            filed.key = hash_at(builder, &filed, filed.window_end).key;
            u32 place = --buckets[literal_slot(filed.key, set->buckets.count)];
            BUILDER_AT(builder, struct literal, set->literals)[place] = filed;
        }
    }
}

struct literal_set literals_compile(struct builder *builder, struct vector *literals) {
    // A sparser Bloom filter would cost more in cache misses than it saves in comparisons.
    enum { MIN_FILTER_WORDS = 1024, WINDOWS_IN_WORD = 3 };
    struct literal *all = literals->data;
    size_t count = VECTOR_COUNT(literals, struct literal);
    struct literal_set set = {0};
    u32 windows = 0;
    for (size_t i = 0; i < count; i++) {
        windows += window_count(&all[i]);
        set.narrow_widths |= window_width(&all[i]) < WIDE_WINDOW ? window_width(&all[i]) : 0;
        set.longest = max_u32(set.longest, all[i].length);
    }
    set.filter.count = max_u32(windows / WINDOWS_IN_WORD, MIN_FILTER_WORDS);
    set.buckets.count = windows + 1;
    set.filter.offset = builder_add(builder, NULL, set.filter.count * sizeof(u64));
    set.buckets.offset = builder_add(builder, NULL, (set.buckets.count + 1) * sizeof(u32));
    set.literals = builder_add(builder, NULL, windows * sizeof *all);
    if (!builder->reader->failed) {
        choose_windows(builder, all, count);
        fill_tables(builder, &set, all, count);
    }
    vector_free(literals);
    return set;
}
