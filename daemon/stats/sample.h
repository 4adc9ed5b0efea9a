// A named number. One declaration gives it its place in both /metrics and /stats.
#pragma once

#include "kernels/platform/types.h"

enum { MAX_LABELS = 4 };

struct metric {
    const char *name; // after "gpuwire_"
    const char *help;
    const char *json_path; // keys joined by '/', where each '*' takes the next label's value
    const char *labels[MAX_LABELS];
    bool gauge; // or else a counter
};

struct sample {
    const struct metric *metric;
    const char *labels[MAX_LABELS];
    u64 value;
};
