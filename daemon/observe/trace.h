// The daemon's side of `gpuwire trace`. It runs in the supervisor's loop, and never waits.
//
// The request has the keys of selector.h, and "format", "count" and "nanoseconds". The answer is
// sent once the workers have seen the command. The output follows in chunks, each after its length
// as a u32. An empty chunk marks the end, and a second answer follows it. A client asks for the end
// by shutting down its sending side.
#pragma once

#include <jansson.h>

#include "daemon/observe/reader.h"
#include "daemon/observe/tap.h"

// The state that persists from one trace to the next.
struct trace_tap {
    struct spec_lookup specs;
    struct trace_command *command;
    const struct taps_config *config;
    struct tap_reader *reader;
    struct tap_stats *stats;
    u32 last_serial;
    struct trace *trace; // the one that runs, if any
};

// Takes over the `client` socket. `spec` is the one in force.
void trace_start(struct trace_tap *tap, const struct spec *spec, const json_t *request, int client);

// Stops at `enough` records, and returns whether more could be done at once.
bool trace_serve(struct trace_tap *tap, u32 enough);

// Once the workers have ended: sends what the client's socket has room for.
void trace_abandon(struct trace_tap *tap);
