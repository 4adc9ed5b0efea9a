// Checks an engine's counters against the rings, and against the CPU engine's for the same frames.
#pragma once

#include "daemon/config/spec.h"
#include "tools/bench/load.h"

// Connections are first met in mid-stream, so only from the third lap on are all laps alike.
enum { WARM_LAPS = 2 };

// Each array has every counter of one queue, and then of the next.
struct counts {
    const struct spec *spec;
    struct load *load;
    u64 *warm; // the measured engine's, after the laps that warm up
    u32 reference_queues;
    u64 *reference_warm, *reference_lap; // the same for the CPU engine, and what a later lap adds
};

// Runs the CPU engine for reference. Set `spec` and `load` first, and start no other engine before
// it. Call counts_free even after a failure.
bool counts_take_reference(struct counts *counts, struct error *error);

// Waits until the engine has published the counts for all that it was offered.
bool counts_take_warm(struct counts *counts, struct engine *engine, struct error *error);

// For an engine that has stopped at the end of a lap.
bool counts_verify(const struct counts *counts, const struct engine *engine, struct error *error);

// The laps of a queue after those that warm up.
u64 counts_laps(const struct load_queue *queue);

void counts_free(struct counts *counts);
