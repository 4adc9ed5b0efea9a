// Follows the ports' links and MTUs, and tells the workers of them.
#pragma once

#include <libmnl/libmnl.h>

#include "daemon/ports/ports.h"

// Subscribes to netlink's link events. Call it before the ports are opened, so that no removal is
// missed. Returns NULL on failure.
struct mnl_socket *link_events_open(struct error *error);

// Reads a batch of events without blocking. It acts on removals only, since links_update can find
// every other change by polling.
void link_events_read(struct mnl_socket *events, struct ports *ports);

// Maps the port states that the workers read. Call it between ports_open and the engine's start.
// Capture files are not read until the first links_update, which must follow ports_start and
// ports_check.
bool links_share(struct ports *ports, struct error *error);

// Asks Linux about the ports' interfaces, through any open `socket`, and logs what has changed.
// Fails if a port needs a new start.
bool links_update(struct ports *ports, int socket, struct error *error);

// Fails, with the cause, if a port cannot carry all its traffic.
bool links_are_healthy(const struct ports *ports, struct error *error);
