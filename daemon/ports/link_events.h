// Netlink events for interfaces that are added, removed or changed.
#pragma once

#include <libmnl/libmnl.h>

#include "daemon/ports/ports.h"

// Subscribe before the ports are opened, so that no removal is missed. Returns NULL on failure.
struct mnl_socket *link_events_open(struct error *error);

// Reads a batch of events without blocking. It acts on removals only, since links_update can find
// every other change by polling.
void link_events_read(struct mnl_socket *events, struct ports *ports);
