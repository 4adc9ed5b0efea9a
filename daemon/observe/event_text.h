// An event for people: a line about the packet, and one for each stage on its way.
#pragma once

#include "daemon/config/spec.h"
#include "daemon/observe/noted_event.h"

void print_packet_line(const struct spec *spec, const struct event *event, FILE *out);

// The verdict and its cause, then a line for each stage that the packet passed. No line end
// follows.
void print_verdict_and_path(const struct spec *spec, const struct noted_event *noted, FILE *out);
