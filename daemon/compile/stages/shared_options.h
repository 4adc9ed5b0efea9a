// The kinds of option that several stages have: MAC addresses and rate limits.
#pragma once

#include "daemon/base/units.h"
#include "daemon/compile/stage_type.h"

// The part of a row that describes a MAC address. Its field is MAC_BYTES long.
#define MAC_ADDRESS(reader)                                               \
    .read = (reader), .pattern = "[0-9a-fA-F]{2}([:-][0-9a-fA-F]{2}){5}", \
    .example = "02:00:00:00:00:01"

// Both add the address to the plan. The second refuses a group address.
void read_mac(const struct option_value *value);
void read_source_mac(const struct option_value *value);

// A limit in packets or bits a second, as kernels/rules/rate.h applies it.
struct rate_limit {
    struct speed speed;
    u64 burst_ns;
};

// The parts of the rows for a limit's two values.
#define RATE_LIMIT RATE("0.01pps", "1Gpps", "1kbit", "10000Gbit")
#define BURST_LIMIT DURATION("1us", "1h")
#define BURST_OPTION(...)                                                                      \
    OPTION("burst", "How much may come at once, as a time.", BURST_LIMIT, .fallback = "100ms", \
           __VA_ARGS__)

// Adds a struct rate with a clock of its own, and returns its offset. `map` holds the limit's keys.
u32 rate_compile(struct builder *builder, const struct node *map, struct rate_limit limit);
