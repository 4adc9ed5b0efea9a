// The daemon: it sets up ports and an engine, and then only watches and answers questions.
#pragma once

#include "daemon/engine/engine.h"
#include "daemon/ports/ports.h"

struct daemon {
    const struct spec *spec;
    struct device device;
    struct ports ports;
    struct engine *engine;
};

// Runs until a signal, a failure or the end of its files, and returns the exit status.
int daemon_run(const struct spec *spec, struct device_request device, const char *runtime_dir);
