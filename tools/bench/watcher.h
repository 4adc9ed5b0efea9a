// A thread that feeds one queue, and notes by the host's TAI clock when its send ring's producer
// index moves. It does little between two looks, since their distance limits what it can tell.
#pragma once

#include <stdatomic.h>

#include "daemon/base/threads.h"
#include "daemon/ports/plain/host_end.h"
#include "kernels/abi/schedule_options.h"
#include "tools/bench/quantiles.h"

enum { WATCHER_FRAMES = 4096, WATCHER_TX_SLOTS = 8192 };

struct sighting {
    u32 producer;
    u64 time_ns, since_last_look_ns;
};

struct timing_tally {
    u64 offered, lost, sent;
    u64 early;    // seen before their time
    u64 off_slot; // with a time that is no boundary of the period
    struct histogram error, uncertainty;
};

struct __attribute__((aligned(128))) watcher {
    struct host_end end;
    struct plain_descriptor frames[WATCHER_FRAMES];
    const struct schedule_options *slots; // NULL unless every time must be one of its boundaries
    u64 offered, returned;

    // Of one trial.
    struct thread thread;
    double interval_ns; // between two frames; 0 for as fast as they are taken
    u64 start_ns, duration_ns;
    struct timing_tally tally;
    u32 seen, first_sighting, next_sighting;
    struct sighting sightings[WATCHER_TX_SLOTS];
};

// The thread's body. It goes on for a while after the last offer, to see the rest leave.
void *watcher_run(void *watcher);
