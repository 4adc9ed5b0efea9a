// IP addresses and prefixes as ranges.
#pragma once

#include "daemon/base/log.h"
#include "kernels/net/match.h"

__extension__ typedef unsigned __int128 u128;

struct prefix {
    u32 ip_version;
    struct range range;
};

// Reads "address", "address/length", "address/netmask", "address netmask" or "address-address".
bool prefix_parse(const char *text, struct prefix *prefix, struct error *error);
// The same, but 192.0.2.77/24 stands for its network and is no error.
bool prefix_parse_with_host_bits(const char *text, struct prefix *prefix, struct error *error);

bool prefix_holds(const struct prefix *prefix, u32 ip_version, const u8 *address);
