#include "daemon/program/literals.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/spec/values.h"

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
    struct literal_reader self = {literals, rule, nocase};
    return read_verbatim_values(literals->builder->reader, node, "contains", take_literal, &self);
}

static u32 window_width(const struct literal *literal) {
    u32 width = LITERAL_WINDOW_BYTES;
    while (width > literal->length)
        width /= 2;
    return width;
}

static u64 window_hash(const struct builder *builder, const struct literal *literal, u32 end) {
    const u8 *bytes = BUILDER_AT(builder, u8, literal->bytes);
    u32 width = window_width(literal);
    u64 window = 0;
    for (u32 i = end - width; i < end; i++)
        window = literal_window_after(window, bytes[i]);
    return literal_window_hash(window, width);
}

// Each literal takes the window that the fewest others have, so that a common prefix or suffix
// makes no long bucket.
static void choose_windows(const struct builder *builder, struct literal *all, size_t count) {
    enum { MOST_TALLIES = 1 << 24 };
    size_t windows = 0;
    for (size_t i = 0; i < count; i++)
        windows += all[i].length;
    u32 slots = windows < MOST_TALLIES / 4 ? power_of_two_from(4 * windows) : MOST_TALLIES;
    u32 *tallies = allocate(slots, sizeof *tallies);
    for (size_t i = 0; i < count; i++)
        for (u32 end = window_width(&all[i]); end <= all[i].length; end++)
            tallies[literal_slot(window_hash(builder, &all[i], end), slots)]++;
    for (size_t i = 0; i < count; i++) {
        u32 least = ~0U;
        for (u32 end = window_width(&all[i]); end <= all[i].length; end++) {
            u32 tally = tallies[literal_slot(window_hash(builder, &all[i], end), slots)];
            all[i].window_end = tally <= least ? end : all[i].window_end;
            least = min_u32(least, tally);
        }
    }
    free(tallies);
}

// A counting sort, which keeps the order of the rules within a bucket.
static void fill_tables(struct builder *builder, const struct literal_set *set, struct literal *all,
                        size_t count) {
    u32 *filter = BUILDER_AT(builder, u32, set->filter.offset);
    u32 *buckets = BUILDER_AT(builder, u32, set->buckets.offset);
    for (size_t i = 0; i < count; i++) {
        u64 hash = window_hash(builder, &all[i], all[i].window_end);
        all[i].hash = hash >> 32;
        filter[literal_slot(hash, set->filter.count)] |= literal_filter_bits(hash);
        buckets[literal_slot(hash, set->buckets.count)]++;
    }
    for (u32 i = 1; i <= set->buckets.count; i++)
        buckets[i] += buckets[i - 1];
    for (size_t i = count; i-- > 0;) {
        u32 place = --buckets[literal_slot((u64)all[i].hash << 32, set->buckets.count)];
        BUILDER_AT(builder, struct literal, set->literals)[place] = all[i];
    }
}

struct literal_set literals_compile(struct literals *literals) {
    enum { LEAST_FILTER_WORDS = 1024 };
    struct builder *builder = literals->builder;
    struct literal *all = literals->all.data;
    size_t count = VECTOR_COUNT(&literals->all, struct literal);
    struct literal_set set = {.filter.count =
                                  max_u32(power_of_two_from(2 * count), LEAST_FILTER_WORDS),
                              .buckets.count = power_of_two_from(count)};
    for (size_t i = 0; i < count; i++) {
        set.widths |= window_width(&all[i]);
        set.longest = max_u32(set.longest, all[i].length);
    }
    set.filter.offset = builder_add(builder, NULL, set.filter.count * sizeof(u32));
    set.buckets.offset = builder_add(builder, NULL, (set.buckets.count + 1) * sizeof(u32));
    set.literals = builder_add(builder, NULL, count * sizeof *all);
    if (!builder->reader->failed) {
        choose_windows(builder, all, count);
        fill_tables(builder, &set, all, count);
    }
    vector_free(&literals->all);
    return set;
}
