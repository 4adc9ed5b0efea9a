#pragma once

#include "kernels/bench/histogram.h"

void histogram_merge(struct histogram *into, const struct histogram *from);

// The upper edge of the bucket that holds the quantile, or 0 without values.
u64 histogram_quantile(const struct histogram *histogram, double quantile);
