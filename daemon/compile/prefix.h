// IP addresses and prefixes as ranges.
#pragma once

#include "daemon/config/reader.h"
#include "kernels/net/match.h"

__extension__ typedef unsigned __int128 u128;

struct prefix {
    u32 ip_version;
    struct range range;
};

// Reads "address", "address/length", "address/netmask", "address netmask" or "address-address".
bool prefix_parse(const char *text, struct prefix *prefix, struct error *error);
// The same for a line of a list file. For one that holds no address, the IP version is 0.
bool prefix_parse_line(const char *line, struct prefix *prefix, struct error *error);
// Reads an address to match, from the spec or from a line of a list file. Returns false after
// reader_fail, or for a line that holds no address.
bool prefix_read(struct reader *reader, const struct node *value, struct prefix *prefix);

u128 address_value(u32 ip_version, const u8 *address);
bool prefix_holds(const struct prefix *prefix, u32 ip_version, const u8 *address);
