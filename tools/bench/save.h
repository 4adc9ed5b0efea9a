// Saves the generated frames as a capture, so that other programs can be given the same.
#pragma once

#include "tools/bench/bench.h"

// Returns the exit status.
int bench_save(const struct bench_request *request, const char *path);
