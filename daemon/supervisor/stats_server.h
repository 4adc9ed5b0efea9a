// stats.sock: read-only HTTP, served from the supervisor's loop.
#pragma once

#include "daemon/supervisor/daemon.h"

struct stats_server;

struct stats_server *stats_server_start(struct daemon *daemon, const char *runtime_dir,
                                        struct error *error);
void stats_server_stop(struct stats_server *server);

// Becomes readable when stats_server_run has work. That never blocks.
int stats_server_fd(const struct stats_server *server);
void stats_server_run(struct stats_server *server);
