// The benchmark of a spec with schedules: how punctually descriptors are published.
#pragma once

#include "tools/bench/bench.h"

// Prints the result, and returns the exit status.
int timing_bench_run(const struct bench_request *request);
