// Reads quantiles from histograms, on the host.
#pragma once

#include <jansson.h>

#include "tools/bench/histogram.h"

void histogram_merge(struct histogram *into, const struct histogram *from);

// The upper edge of the bucket that holds the quantile, or 0 without values.
u64 histogram_quantile(const struct histogram *histogram, double quantile);

// The same for nanoseconds, in microseconds: one quantile, or p50, p99 and p999.
double histogram_us(const struct histogram *histogram, double quantile);
json_t *quantiles_json(const struct histogram *histogram);
