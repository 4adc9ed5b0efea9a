#include <stdlib.h>

#include "daemon/compile/builder.h"
#include "kernels/net/match.h"

static int compare_starts(const void *left, const void *right) {
    const struct range *a = left;
    const struct range *b = right;
    return wide_at_most(b->first_high, b->first_low, a->first_high, a->first_low) -
           wide_at_most(a->first_high, a->first_low, b->first_high, b->first_low);
}

// The bucket's index rises with the range's start.
static size_t bucket_of(const struct range *range, bool narrow, size_t buckets) {
    return (narrow ? range->first_low : range->first_high >> 32) * buckets >> 32;
}

// A bucket sort, which takes linear time for addresses that are well spread.
static struct vector sorted_copy(const struct range *ranges, size_t count, bool narrow) {
    enum { RANGES_IN_BUCKET = 8 };
    size_t buckets = count / RANGES_IN_BUCKET + 1;
    struct vector bucket_starts = {0};
    struct vector copy = {0};
    u32 *starts = vector_extend(&bucket_starts, (buckets + 1) * sizeof *starts);
    struct range *sorted = vector_extend(&copy, count * sizeof *sorted);
    for (size_t i = 0; i < count; i++)
        starts[bucket_of(&ranges[i], narrow, buckets)]++;
    for (size_t bucket = 1; bucket <= buckets; bucket++)
        starts[bucket] += starts[bucket - 1];
    for (size_t i = 0; i < count; i++)
        sorted[--starts[bucket_of(&ranges[i], narrow, buckets)]] = ranges[i];
    for (size_t bucket = 0; bucket < buckets; bucket++)
        qsort(sorted + starts[bucket], starts[bucket + 1] - starts[bucket], sizeof *sorted,
              compare_starts);
    vector_free(&bucket_starts);
    return copy;
}

// An index from the top bits of a value to its first candidate range, to shorten the search.
static void add_guide(struct builder *builder, const struct range *ranges, struct range_set *set) {
    u32 slots = power_of_two_from(set->count);
    struct vector table = {0};
    u32 *guide = vector_extend(&table, (slots + 1) * sizeof *guide);
    set->guide_shift = 32 - lowest_bit(slots);
    for (u32 slot = 0, last = 0; slot <= slots; slot++) {
        while (last + 1 < set->count && ranges[last + 1].first_low <= (u64)slot << set->guide_shift)
            last++;
        guide[slot] = last;
    }
    set->guide = builder_add_table(builder, &table, sizeof *guide).offset;
}

u32 range_set_add(struct builder *builder, struct vector *vector, bool narrow) {
    enum { MIN_RANGES_TO_INDEX = 64 };
    size_t total = builder->reader->failed ? 0 : VECTOR_COUNT(vector, struct range);
    struct vector sorted = sorted_copy(vector->data, total, narrow);
    struct range *ranges = sorted.data;
    vector_free(vector);
    struct range_set set = {0};
    for (size_t i = 0; i < total; i++) {
        struct range next = ranges[i];
        struct range *last = set.count ? &ranges[set.count - 1] : NULL;
        if (!last ||
            !wide_at_most(next.first_high, next.first_low, last->last_high, last->last_low)) {
            ranges[set.count++] = next;
        } else if (wide_at_most(last->last_high, last->last_low, next.last_high, next.last_low)) {
            last->last_high = next.last_high;
            last->last_low = next.last_low;
        }
    }
    if (narrow && set.count >= MIN_RANGES_TO_INDEX)
        add_guide(builder, ranges, &set);
    u32 offset = builder_add(builder, &set, sizeof set);
    builder_add(builder, ranges, set.count * sizeof *ranges);
    vector_free(&sorted);
    return offset;
}
