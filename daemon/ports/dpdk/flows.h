// A port's matches as rte_flow rules. An isolated device hands over only what a rule takes, and
// leaves the rest to Linux if it shares the NIC with it.
#pragma once

#include "daemon/ports/dpdk/ethdev.h"

// Call before the device is configured. Does nothing if the port is to see all traffic, or if the
// driver has no isolated mode.
void flows_isolate(struct ethdev *device, const struct port *port);

// Call once the device has started. If it refuses the rules, it is restarted to take everything.
bool flows_install(struct ethdev *device, const struct port *port, struct error *error);
