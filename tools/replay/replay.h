// Puts a capture through the data plane, with files in place of the spec's ports.
#pragma once

#include "daemon/compile/prefix.h"
#include "daemon/config/spec.h"

struct port_by_source {
    struct prefix prefix;
    u32 port;
};

struct replay_request {
    const struct spec *spec;
    struct device_request device;
    const char *capture;
    const char *out, *verdicts, *audit, *tensors; // may be NULL
    u32 port;                                     // for frames that match no prefix
    struct vector by_source; // of struct port_by_source; the first that fits decides
};

// Prints the summary, and returns the exit status.
int replay_run(const struct replay_request *request);
