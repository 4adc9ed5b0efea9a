// Options whose value is a MAC address.
#pragma once

#include "daemon/compile/stage_type.h"

// The part of a row that describes one. Its field is MAC_BYTES long.
#define MAC_ADDRESS(reader)                                               \
    .read = (reader), .pattern = "[0-9a-fA-F]{2}([:-][0-9a-fA-F]{2}){5}", \
    .example = "02:00:00:00:00:01"

// Both add the address to the plan. The second refuses a group address.
void read_mac(const struct option_value *value);
void read_source_mac(const struct option_value *value);
