// The names of the data plane's constants.
#pragma once

#include "kernels/abi/verdict.h"

extern const char *const verdict_names[VERDICT_END];
extern const char *const verdict_count_names[VERDICT_END];
extern const char *const reason_names[REASON_END];
extern const char *const pool_names[];

// These end with NULL.
extern const char *const cause_names[], *const checksum_status_names[];
extern const char *const reply_names[], *const silence_names[];

// The IP protocols that have a name, which end with NULL, and their numbers.
extern const char *const protocol_names[];
extern const u32 protocol_numbers[];

// NULL for a protocol that has only a number.
const char *protocol_name(u32 protocol);
