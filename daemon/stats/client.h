// The client's side of a running daemon's statistics.
#pragma once

#include <jansson.h>

#include "lib/error.h"

// Returns /stats, or NULL.
json_t *stats_fetch(const char *runtime_dir, struct error *error);

// Prints a frame of `gpuwire top`: what changed between two readings of /stats.
void stats_print_rates(json_t *before, json_t *now, double seconds, FILE *out);
