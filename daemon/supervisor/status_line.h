// The line that `systemctl status` shows.
#pragma once

#include "daemon/supervisor/daemon.h"

// A zeroed struct has not been sent yet.
struct status_line {
    u64 sent_ns;
    u64 received; // packets, at that time
};

// Sends it if a service manager listens and the last one is a second old.
void status_line_refresh(struct status_line *line, const struct daemon *daemon);
