#include "tools/bench/quantiles.h"

void histogram_merge(struct histogram *into, const struct histogram *from) {
    for (u32 i = 0; i < HISTOGRAM_BUCKETS; i++)
        into->counts[i] += from->counts[i];
}

u64 histogram_quantile(const struct histogram *histogram, double quantile) {
    u64 total = 0;
    for (u32 i = 0; i < HISTOGRAM_BUCKETS; i++)
        total += histogram->counts[i];
    u64 seen = 0;
    for (u32 i = 0; total && i < HISTOGRAM_BUCKETS; i++) {
        seen += histogram->counts[i];
        if (seen && (double)seen >= quantile * (double)total) {
            u32 shift = max_u32(i >> HISTOGRAM_STEP_BITS, 1) - 1;
            return ((u64)(i - (shift << HISTOGRAM_STEP_BITS) + 1) << shift) - 1;
        }
    }
    return 0;
}

double histogram_us(const struct histogram *histogram, double quantile) {
    return (double)histogram_quantile(histogram, quantile) / 1e3;
}

json_t *quantiles_json(const struct histogram *histogram) {
    return json_pack("{s:f, s:f, s:f}", "p50", histogram_us(histogram, 0.5), "p99",
                     histogram_us(histogram, 0.99), "p999", histogram_us(histogram, 0.999));
}
