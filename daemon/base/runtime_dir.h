// The directory that holds a daemon's sockets.
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include "lib/error.h"

#define STATS_SOCKET "stats.sock"

// `option` if given, else $RUNTIME_DIRECTORY, else /run/gpuwire.
const char *runtime_dir_path(const char *option);

bool runtime_socket_address(const char *directory, const char *name, struct sockaddr_un *address,
                            struct error *error);

// Creates the directory if need be, and returns a descriptor that keeps other daemons out, or -1.
int runtime_dir_claim(const char *directory, struct error *error);

// The name ends in ".sock", and the socket accepts clients from the moment that it appears. It
// replaces any of that name, which in a claimed directory is a dead daemon's. Returns -1 on
// failure.
int runtime_socket_listen(const struct sockaddr_un *address, int type, mode_t mode,
                          struct error *error);
