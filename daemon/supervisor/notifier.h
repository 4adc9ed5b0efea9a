// Messages for the service manager. Unlike sd_notify, sending one needs no free descriptor and
// never blocks.
#pragma once

#include "lib/error.h"

// The socket stays open until the process ends.
bool notifier_open(struct error *error);
bool notifier_has_manager(void);

// A message is dropped if there is no manager, or the manager has no room for it.
void notifier_send(const char *message);
