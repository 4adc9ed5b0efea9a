// Linux's announcements that an interface has come, gone or changed.
#pragma once

#include <libmnl/libmnl.h>

#include "daemon/ports/ports.h"

// Subscribe before the ports are opened, so that no removal is missed. Returns NULL on failure.
struct mnl_socket *link_events_open(struct error *error);

// Takes some of the waiting events, without blocking. Only a removal cannot be seen afterwards, so
// it notes those and leaves the rest to links_update.
void link_events_read(struct mnl_socket *events, struct ports *ports);
