// The names of the data plane's constants.
#pragma once

#include "kernels/abi/verdict.h"

extern const char *const verdict_names[VERDICT_END];
extern const char *const verdict_count_names[VERDICT_END];
extern const char *const cause_names[CAUSE_COUNT];
extern const char *const pool_names[];
extern const char *const reason_names[REASON_END];
extern const char *const checksum_status_names[CHECKSUM_END];
extern const char *const reply_names[]; // these two end with NULL
extern const char *const silence_names[];

// NULL for a protocol that has only a number.
const char *protocol_name(u32 protocol);
