// What the consumers of a tap's records share.
#pragma once

#include <stdatomic.h>

#include "daemon/config/spec.h"

// Counts the records that the host read from the rings: those written, and those lost, by cause.
struct tap_stats {
    atomic_ullong written;
    atomic_ullong slow_disk, write_failed, reloaded, rate_limited;
};

// A record names ports, stages and rules by their index in the program that handled the packet.
// `find` returns the spec of the program with that generation, or NULL if a reload has freed it.
struct spec_lookup {
    const struct spec *(*find)(const void *context, u32 generation);
    const void *context;
};
