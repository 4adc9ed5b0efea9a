// The daemon: it sets up ports and an engine, and then only watches and answers questions.
#pragma once

#include <systemd/sd-event.h>

#include "daemon/engine/engine.h"
#include "daemon/ports/ports.h"

struct daemon {
    const struct spec *spec;
    const struct spec
        *neighbour; // the next while a reload takes effect, and then for a while the last
    sd_event *loop;
    struct device device;
    struct ports ports;
    struct engine *engine;
};

// The spec whose program has that generation, or NULL if it is gone. Only for the loop's thread.
const struct spec *daemon_spec_of(const struct daemon *daemon, u32 generation);

// Runs until a signal, a failure or the end of its files, and returns the exit status.
int daemon_run(const struct spec *spec, struct device_request device, const char *runtime_dir);
