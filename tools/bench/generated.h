// Checks the counters against what the frames were generated to give, with no engine as the
// reference.
#pragma once

#include "daemon/stats/snapshot.h"
#include "tools/bench/connections.h"

void generated_add(struct generated *total, const struct generated *lap, u64 laps);

// Each filter that the spec has must have seen all of its kind, and blocked what was meant for it
// and nothing else. That holds only for the rules of the benchmark's own specs.
bool generated_agrees(const struct generated *generated, const struct snapshot *snapshot,
                      struct error *error);
