// Read-only HTTP, served from the supervisor's loop without ever blocking it.
#pragma once

#include "daemon/supervisor/daemon.h"

// The loop must not run again once the server has been stopped, or has failed to start.
struct stats_server *stats_server_start(struct daemon *daemon, const char *runtime_dir,
                                        struct error *error);
void stats_server_stop(struct stats_server *server);

// The loop calls it when there is work. Call it now and then as well, for the timeouts.
void stats_server_run(struct stats_server *server);
