// The clocks of the rules that have a rate for each address or prefix; see kernels/rules/rate.h.
#pragma once

#include "lib/short_names.h"

enum { SOURCE_WAYS = 4 };

struct source_entry {
    u64 key; // a keyed hash of the rule and the prefix
    u64 clock;
};

// One access to memory brings a whole bucket.
struct __attribute__((aligned(64))) source_bucket {
    struct source_entry entries[SOURCE_WAYS];
};

struct source_table {
    struct source_bucket *buckets;
    u32 bucket_count;
};
