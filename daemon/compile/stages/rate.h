// A limit in packets or bits a second, as kernels/stages/acl.h applies it.
#pragma once

#include "daemon/base/units.h"
#include "daemon/compile/stage_type.h"

struct rate_limit {
    struct speed speed;
    u64 burst_ns;
};

// The parts of the rows for a limit's two values.
#define RATE_LIMIT RATE("0.01pps", "1Gpps", "1kbit", "10000Gbit")
#define BURST_OPTION(...)                                                           \
    OPTION("burst", "How much may come at once, as a time.", DURATION("1us", "1h"), \
           .fallback = "100ms", __VA_ARGS__)

// Adds a struct rate with a clock of its own, and returns its offset. `map` holds the limit's keys.
u32 rate_compile(struct builder *builder, const struct node *map, struct rate_limit limit);
