// The daemon's side of `gpuwire trace`. It runs in the supervisor's loop, and never waits.
//
// The request has the keys of selector.h, and "format", "count" and "nanoseconds". Once the workers
// follow it comes the answer, and then the output in chunks, each after its length as a u32. An
// empty chunk is the end, and a second answer follows it. A client that shuts down its sending side
// asks for that end.
#pragma once

#include <jansson.h>

#include "daemon/observe/reader.h"
#include "daemon/observe/tally.h"
#include "daemon/supervisor/daemon.h"

// What outlasts a trace.
struct trace_tap {
    struct daemon *daemon;
    struct trace_command *order;
    const struct taps_config *plan;
    struct tap_reader *reader;
    struct tap_tally *tally;
    u32 last_serial;
    struct trace *trace; // the one that runs, if any
};

void trace_start(struct trace_tap *tap, const json_t *request, int client);

// Stops at `enough` records, and returns whether more could be done at once.
bool trace_serve(struct trace_tap *tap, u32 enough);

// Once the workers have ended: sends what the client's socket has room for.
void trace_abandon(struct trace_tap *tap);
