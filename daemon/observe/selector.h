// Compiles what a trace asks for into the tables by which the workers choose packets.
#pragma once

#include <jansson.h>

#include "daemon/config/spec.h"

// Fills the empty `tables` with a struct trace_selector and what it refers to. The request's keys
// are "match", "port", "verdict", "reason", "rule" and "sample".
bool selector_compile(const struct spec *spec, const json_t *request, u32 snap_length,
                      struct vector *tables, struct error *error);
