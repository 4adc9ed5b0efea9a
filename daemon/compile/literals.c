#include "daemon/compile/literals.h"

#include <string.h>

#include "daemon/config/values.h"

enum { MAX_LITERALS = 1000000 };

struct literal_reader {
    struct literals *literals;
    u32 rule;
    bool nocase;
};

// Pairs of digits, with any blanks between the pairs.
static bool decode_hex(const char *text, struct vector *bytes) {
    for (; *(text += strspn(text, " \t")); text += 2) {
        u32 high = byte_hex_value(text[0]);
        u32 low = byte_hex_value(text[1]);
        if (high > 15 || low > 15)
            return false;
        vector_append(bytes, &(u8){high << 4 | low}, 1);
    }
    return true;
}

static bool decode_literal(const char *text, struct vector *bytes) {
    if (strncmp(text, "hex:", strlen("hex:")) == 0)
        return decode_hex(text + strlen("hex:"), bytes);
    text += strncmp(text, "text:", strlen("text:")) == 0 ? strlen("text:") : 0;
    vector_append(bytes, text, strlen(text));
    return true;
}

static void take_literal(struct reader *reader, const struct node *value, void *context) {
    const struct literal_reader *self = context;
    struct literals *literals = self->literals;
    struct vector bytes = {0};
    if (!decode_literal(value->text, &bytes)) {
        reader_fail(
            reader, value->place,
            "contains cannot be %s; allowed after 'hex:': pairs of digits, as in hex:4d5a 90",
            quoted(value->text).text);
    } else if (!bytes.length || bytes.length > MAX_LITERAL_BYTES) {
        reader_fail(reader, value->place, "a literal has 1 to %d bytes, but %s has %zu",
                    MAX_LITERAL_BYTES, quoted(value->text).text, bytes.length);
    } else if (VECTOR_COUNT(&literals->all, struct literal) == MAX_LITERALS) {
        reader_fail(reader, value->place, "a content_filter has at most %d literals", MAX_LITERALS);
        reader->past_limit = true;
    } else {
        for (size_t i = 0; self->nocase && i < bytes.length; i++)
            ((u8 *)bytes.data)[i] = byte_lower(((u8 *)bytes.data)[i]);
        struct literal literal = {.bytes = builder_add(literals->builder, bytes.data, bytes.length),
                                  .length = bytes.length,
                                  .rule = self->rule,
                                  .nocase = self->nocase};
        vector_append(&literals->all, &literal, sizeof literal);
    }
    vector_free(&bytes);
}

const char *literals_read(struct literals *literals, const struct node *node, u32 rule,
                          bool nocase) {
    struct literal_reader self = {.literals = literals, .rule = rule, .nocase = nocase};
    static const struct value_syntax syntax = {.kind = VALUES_LITERALS, .take = take_literal};
    return read_values_as(literals->builder->reader, node, "contains", &syntax, &self);
}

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

// How many windows of all literals have each hash.
struct histogram {
    struct vector counts; // of u32
    u32 slots;
};

static u32 *count_of_hash(const struct histogram *histogram, u32 hash) {
    return (u32 *)histogram->counts.data + literal_slot(hash, histogram->slots);
}

static struct histogram count_windows(const struct builder *builder, const struct literal *all,
                                      size_t count) {
    enum { MAX_SLOTS = 1 << 24 };
    size_t windows = 0;
    for (size_t i = 0; i < count; i++)
        windows += all[i].length;
    struct histogram histogram = {.slots = windows < MAX_SLOTS / 4 ? 4 * windows + 1 : MAX_SLOTS};
    vector_extend(&histogram.counts, histogram.slots * sizeof(u32));
    for (size_t i = 0; i < count; i++) {
        for (u32 end = window_width(&all[i]); end <= all[i].length; end++) {
            struct window_hash hash = hash_at(builder, &all[i], end);
            ++*count_of_hash(&histogram, hash.word);
            ++*count_of_hash(&histogram, hash.key);
        }
    }
    return histogram;
}

// Each literal takes the windows that the fewest others have, so that a common prefix or suffix
// makes no long bucket. Sets `window_end` to the end of the literal's last window.
static void choose_windows(const struct builder *builder, struct literal *all, size_t count) {
    struct histogram histogram = count_windows(builder, all, count);
    for (size_t i = 0; i < count; i++) {
        u32 width = window_width(&all[i]);
        u32 windows = window_count(&all[i]);
        u64 latest[LITERAL_STRIDE] = {0};
        u64 least = ~0ULL;
        for (u32 end = width; end <= all[i].length; end++) {
            struct window_hash hash = hash_at(builder, &all[i], end);
            latest[end % windows] =
                (u64)*count_of_hash(&histogram, hash.word) + *count_of_hash(&histogram, hash.key);
            _Static_assert(LITERAL_STRIDE == 4, "the sum has a term for each window");
            u64 sum = latest[0] + latest[1] + latest[2] + latest[3];
            if (end + 1 >= width + windows && sum <= least) {
                all[i].window_end = end;
                least = sum;
            }
        }
    }
    vector_free(&histogram.counts);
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

struct literal_set literals_compile(struct literals *literals) {
    // A sparser Bloom filter would cost more in cache misses than it saves in comparisons.
    enum { MIN_FILTER_WORDS = 1024, WINDOWS_IN_WORD = 3 };
    struct builder *builder = literals->builder;
    struct literal *all = literals->all.data;
    size_t count = VECTOR_COUNT(&literals->all, struct literal);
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
    vector_free(&literals->all);
    return set;
}
