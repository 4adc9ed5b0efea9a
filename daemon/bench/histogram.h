// Durations in buckets that are never wider than 1/64 of their value.
#pragma once

#include "kernels/platform/types.h"

enum { HISTOGRAM_STEP_BITS = 6, HISTOGRAM_BUCKETS = 64 << HISTOGRAM_STEP_BITS };

struct histogram {
    u64 counts[HISTOGRAM_BUCKETS];
};

static inline void histogram_add(struct histogram *histogram, u64 value) {
    u32 shift = 63 - (u32)__builtin_clzll(value >> HISTOGRAM_STEP_BITS | 1);
    histogram->counts[(shift << HISTOGRAM_STEP_BITS) + (value >> shift)]++;
}

void histogram_merge(struct histogram *into, const struct histogram *from);

// The upper edge of the bucket that holds the quantile, or 0 without values.
u64 histogram_quantile(const struct histogram *histogram, double quantile);
