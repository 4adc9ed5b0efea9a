// What the statistics sockets answer.
#pragma once

#include <microhttpd.h>

// libmicrohttpd's request handler. `daemon` is a struct daemon.
enum MHD_Result stats_answer(void *daemon, struct MHD_Connection *connection, const char *path,
                             const char *method, const char *version, const char *upload,
                             size_t *upload_bytes, void **request_state);
