// A frame of `gpuwire top`: what changed between two readings of /stats.
#pragma once

#include <jansson.h>
#include <stdio.h>

void stats_print_rates(json_t *before, json_t *now, double seconds, FILE *out);
