// Watches the workers and the links, hands over to the CPU when the GPU fails, and feeds the
// service manager's watchdog while all is moving.
#pragma once

#include "daemon/supervisor/daemon.h"

// Call it every few milliseconds. Returns false if the daemon cannot go on.
bool health_watch(struct daemon *daemon, struct error *error);

// Returns whether traffic is handled as the spec says, and describes the state in `words`.
bool health_describe(const struct daemon *daemon, struct error *words);

void health_report(const struct daemon *daemon, struct vector *samples);
