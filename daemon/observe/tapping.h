// The host's side of the taps that kernels/observe/taps.h describes.
#pragma once

#include <jansson.h>

#include "daemon/supervisor/daemon.h"

// Between opening the ports and starting the engine: maps the rings, creates the files, and sets
// `daemon->tapping`, even on failure.
bool tapping_open(struct daemon *daemon, struct error *error);

// Once the daemon has its loop.
bool tapping_start(struct tapping *tapping, struct error *error);

// The handler of control.sock's verb.
void tapping_trace(struct daemon *daemon, const json_t *request, int client);

// Before a spec is freed: reads the records that may need its names.
void tapping_catch_up(struct tapping *tapping);

// Adds to a vector of struct sample.
void tapping_report(const struct tapping *tapping, struct vector *samples);

// These take NULL. The first empties the rings, after the workers end and before the ports close.
// The second waits for the disk, and so comes once the interfaces are free.
void tapping_stop(struct tapping *tapping);
void tapping_close(struct tapping *tapping);
