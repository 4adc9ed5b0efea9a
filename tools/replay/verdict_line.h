// The host's end of the event rings, which prints one JSON line for each packet.
#pragma once

#include <stdio.h>

#include "daemon/config/spec.h"
#include "daemon/engine/queue_map.h"

struct verdict_printer {
    const struct spec *spec;
    struct ring records, notes;
    u8 *gathered; // one packet's notes
    u64 frames;
};

// Maps the rings and gives them to the first worker.
bool verdict_printer_create(struct verdict_printer *printer, const struct spec *spec,
                            struct queue_map *queue_map, struct error *error);

// Prints the events that are waiting, and returns how many there were.
u32 verdict_printer_take(struct verdict_printer *printer, FILE *out);

void verdict_printer_free(struct verdict_printer *printer);
