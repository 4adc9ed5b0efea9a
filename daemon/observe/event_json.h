// An event as a line of JSON, for `replay`, `trace` and the audit log.
#pragma once

#include <stdio.h>

#include "daemon/config/spec.h"
#include "daemon/observe/noted_event.h"

// In quotes, and as nothing but printable ASCII.
void print_string(const u8 *bytes, size_t length, FILE *out);

void print_verdict_line(const struct spec *spec, const struct noted_event *noted, u64 frame,
                        FILE *out);

// For a rule that the packet hit that many times.
void print_audit_line(const struct spec *spec, const struct noted_event *noted, struct rule_hit hit,
                      u32 hits, FILE *out);
