// Brings a daemon's traffic up: chooses the device, opens the ports and launches the engine. After
// a failure, what has been opened is in the daemon, for the caller to close.
#pragma once

#include "daemon/supervisor/daemon.h"
#include "daemon/supervisor/guardian.h"
#include "daemon/supervisor/handover.h"

bool start_afresh(struct daemon *daemon, const struct daemon_options *options,
                  struct guardian *guardian, struct error *error);

// On the ports of the daemon that an upgrade replaces, or on its own after a failed upgrade.
bool start_from(struct daemon *daemon, const struct daemon_options *options,
                const struct handover *handover, struct error *error);
