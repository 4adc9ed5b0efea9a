// pcapng in which each of the spec's ports is an interface.
#pragma once

#include "daemon/config/spec.h"
#include "daemon/observe/reader.h"

struct vector port_pcapng_header(const struct spec *spec);

// Appends blocks that need nothing before them but the header. `comment` may be NULL.
void port_pcapng_add(struct vector *blocks, const struct vector *header,
                     const struct tap_record *record, const char *comment);
