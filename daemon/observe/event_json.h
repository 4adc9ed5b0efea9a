// An event as a line of JSON, for `replay`, `trace` and the audit log.
#pragma once

#include <stdio.h>

#include "daemon/observe/findings.h"

// Prints a JSON string, in printable ASCII only.
void print_string(const u8 *bytes, size_t length, FILE *out);

// Prints a comma and a member of an object, which is null if `text` is NULL.
void print_field(const char *prefix, const char *key, const char *text, FILE *out);

void print_verdict_line(const struct spec *spec, const struct noted_event *noted, u64 frame,
                        FILE *out);

// A line of the audit log comes in two parts, since its repeats are counted after it is printed.
// `until_ns` is the time of the last of them, or 0.
void print_audit_line(const struct spec *spec, const struct noted_event *noted,
                      const struct finding *finding, FILE *out);
void print_audit_line_end(u32 hits, u64 until_ns, FILE *out);

const char *tunnel_name(u32 kind);

// For a NOTE_DNS_QUERY.
void print_query_type(const struct note *note, FILE *out);
