// All the statistics at one moment, as Prometheus metrics, as JSON or as text.
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "daemon/engine/engine.h"
#include "daemon/ports/ports.h"

struct snapshot {
    const struct device *device;
    u32 workers;
    struct vector samples;
    struct arena arena; // for labels
};

// `ports` may be NULL.
struct snapshot snapshot_take(const struct spec *spec, const struct engine *engine,
                              const struct ports *ports);
// Adds the latency, the queues and the use of the flow table.
void snapshot_add_engine(struct snapshot *snapshot, const struct engine *engine,
                         const struct ports *ports);
// Subtracts `counts`, an earlier reading of the program's counters.
void snapshot_subtract(struct snapshot *snapshot, const struct program *program, const u64 *counts);
void snapshot_free(struct snapshot *snapshot);

u64 snapshot_received(const struct snapshot *snapshot);
u64 snapshot_verdicts(const struct snapshot *snapshot, u32 verdict);

// Returns whether all was written.
bool snapshot_print_prometheus(const struct snapshot *snapshot, FILE *out);
json_t *snapshot_json(const struct snapshot *snapshot);

// Prints the JSON form, which is all that a client has, as text for people.
void stats_print_daemon_text(json_t *stats, FILE *out);

// Takes a snapshot and prints it as text on standard error.
void snapshot_print_summary(const struct spec *spec, const struct engine *engine,
                            const struct ports *ports);
