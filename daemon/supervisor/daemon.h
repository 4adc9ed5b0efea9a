// The daemon: it sets up ports and an engine, and then only watches and answers questions.
#pragma once

#include <systemd/sd-event.h>

#include "daemon/stats/snapshot.h"

// What has been reported about connections that the filters could not decide.
struct undecided_watch {
    u64 checked_ns;
    u32 logged;         // a bit for each cause
    u32 logged_pools;   // and for each pool that has run out
    u64 shortages;      // the sum of the counts that show a lack of room
    u64 short_until_ns; // when the latest of them stops showing in /healthz
};

// See health.h.
struct health {
    struct engine *failed_engine; // NULL unless the GPU has failed
    struct error cause;
    struct device cpu;
    bool stalled;
    u64 fed_ns;
    struct undecided_watch undecided;
};

struct daemon {
    struct spec *spec;
    struct spec *other_spec; // during a reload the next spec, and for a while after it the old one
    const char *state_dir;   // for the copies of the lists
    int runtime_dir;         // holds its lock
    sd_event *loop;
    struct device device; // the device that the daemon started on
    struct ports ports;
    struct mnl_socket *link_events;
    struct engine *engine;
    struct reloader *reloader;
    struct upgrade *upgrade;
    struct sets *sets;
    struct observer *observer;
    struct consumers *consumers;
    struct health health;
};

// A snapshot with the metrics that only a daemon has: queues, flows, taps, reloads and health.
struct snapshot daemon_snapshot(const struct daemon *daemon);

// See reloader_ask. It cancels an upgrade, whose new daemon may have read older files.
void daemon_reload(struct daemon *daemon, int client, bool force);

struct daemon_options {
    struct device_request device;
    const char *runtime_dir, *state_dir;
    char **command_line; // for the program that takes over in an upgrade
};

// Runs until a signal, a failure, an upgrade or the end of its files, and returns the exit status.
int daemon_run(struct spec *spec, const struct daemon_options *options);
