// Tells the operator when the filters cannot decide: in the log, once for each cause, and in
// /healthz while that is for want of room.
#pragma once

#include "daemon/config/spec.h"
#include "daemon/engine/engine.h"

// A zeroed struct has seen nothing.
struct undecided_watch {
    u64 checked_ns;
    u32 logged;         // a bit for each cause
    u32 logged_pools;   // and for each pool that has run out
    u64 shortages;      // the sum of the counts that show a lack of room
    u64 short_until_ns; // when the latest of them stops showing in /healthz
};

// Call it every few milliseconds.
void undecided_watch(struct undecided_watch *watch, const struct spec *spec,
                     const struct engine *engine);
