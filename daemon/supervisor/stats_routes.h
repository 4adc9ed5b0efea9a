// What the statistics sockets answer.
#pragma once

#include <microhttpd.h>

#include "daemon/supervisor/daemon.h"

struct route {
    const char *path;
    const char *content_type;
    // A route has one of these. `print` renders a snapshot; `describe` gives a line of text, and
    // returns the HTTP status.
    snapshot_printer *print;
    u32 (*describe)(const struct daemon *daemon, struct error *line);
};

// There is a route for every request, if only to refuse it.
const struct route *route_find(const char *method, const char *path);

// Takes over `text`, which is from malloc. Returns NULL if it is NULL, or on failure.
struct MHD_Response *route_response(const struct route *route, char *text, size_t length);

// For a route with `describe`.
enum MHD_Result route_answer_at_once(const struct route *route, const struct daemon *daemon,
                                     struct MHD_Connection *connection);
