// The daemon: it sets up ports and an engine, and then only watches and answers questions.
#pragma once

#include <systemd/sd-event.h>

#include "daemon/stats/snapshot.h"
#include "daemon/supervisor/notifier.h"
#include "daemon/supervisor/undecided.h"

// See health.h.
struct health {
    struct engine *failed_engine; // NULL unless the GPU has failed
    struct error cause;
    struct device successor;
    bool stalled;
    u64 fed_ns;
    struct undecided_watch undecided;
};

struct daemon {
    struct spec *spec;
    struct spec *neighbour; // the next while a reload takes effect, and then for a while the last
    sd_event *loop;
    struct device device; // that it started on
    struct ports ports;
    struct engine *engine;
    struct reloader *reloader;
    struct tapping *tapping;
    struct health health;
    struct notifier notifier;
};

// The spec whose program has that generation, or NULL if it is gone. Only for the loop's thread.
const struct spec *daemon_spec_of(const struct daemon *daemon, u32 generation);

// With what only a daemon has: its queues, flows, reloads and health.
struct snapshot daemon_snapshot(const struct daemon *daemon);

// Runs until a signal, a failure or the end of its files, and returns the exit status.
int daemon_run(struct spec *spec, struct device_request device, const char *runtime_dir);
