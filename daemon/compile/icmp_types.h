// The names that `icmp_type` takes.
#pragma once

#include "gpuwire/device/types.h"

enum { NO_ICMP_TYPE = 0x100 };

// Its number in ICMP and in ICMPv6, or NO_ICMP_TYPE where one lacks it.
struct icmp_type {
    u16 ipv4, ipv6;
};

extern const char *const icmp_type_names[];

// Letter case makes no difference, nor do '-' for '_' and the RFCs' "neighbor". Returns NULL for
// any other text.
const struct icmp_type *icmp_type_named(const char *text);
