// Asks a running daemon for its statistics.
#pragma once

#include <jansson.h>

#include "lib/error.h"

// Returns /stats, or NULL.
json_t *stats_fetch(const char *runtime_dir, struct error *error);
