// Follows the ports' links and MTUs, and tells the workers of them.
#pragma once

#include "daemon/ports/ports.h"

// Maps the port states that the workers read. Call it between ports_open and the engine's start.
// Capture files are not read until the first links_update, which must follow ports_start and
// ports_check.
bool links_share(struct ports *ports, struct error *error);

// Asks Linux about the ports' interfaces, through any open `socket`, and logs what has changed.
// Fails if a port needs a new start.
bool links_update(struct ports *ports, int socket, struct error *error);

// Notes that an interface has left the network namespace, though it may be back by now.
void links_note_removal(struct ports *ports, u32 interface_index);

// Fails, with the cause, if a port cannot carry all its traffic.
bool links_are_healthy(const struct ports *ports, struct error *error);
