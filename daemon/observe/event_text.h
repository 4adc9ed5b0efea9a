// An event for people: a line about the packet, and one for each stage on its way.
#pragma once

#include <stdio.h>

#include "daemon/config/spec.h"
#include "daemon/observe/noted_event.h"

void print_packet_line(const struct spec *spec, const struct event *event, FILE *out);

// The verdict and its cause, without a line end.
void print_verdict(const struct spec *spec, const struct packet *packet, FILE *out);

// Prints a line for each stage that the packet passed. Each starts with a line break.
void print_path(const struct spec *spec, const struct noted_event *noted, FILE *out);
