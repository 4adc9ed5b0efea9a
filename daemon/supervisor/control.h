// The daemon's end of control.sock: it reads each request, and passes it to the verb's handler.
#pragma once

#include "daemon/supervisor/daemon.h"

// The event loop must not run again after control_stop, or after control_start has failed.
struct control *control_start(struct daemon *daemon, const char *runtime_dir, struct error *error);
void control_stop(struct control *control);
