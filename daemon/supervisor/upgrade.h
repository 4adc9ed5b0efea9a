// The old daemon's side of an upgrade: it starts the installed program, and makes way for it.
#pragma once

#include <limits.h>

#include "daemon/supervisor/daemon.h"
#include "daemon/supervisor/handover.h"

struct upgrade {
    char program[PATH_MAX]; // where this program was installed when it started
    char **arguments;

    // While one is under way.
    pid_t successor; // or else 0
    bool is_child;   // it has not yet forked
    int client, channel;
    const char *state_dir; // where the successor makes its file of flows
    sd_event_source *messages;
    u64 deadline_ns;
    bool is_due; // the successor is prepared, and has ended the daemon's loop
    struct handover handover;
};

void upgrade_init(struct upgrade *upgrade, char **arguments);

// Starts the successor. `client` is the control socket, which is answered now or later.
void upgrade_ask(struct daemon *daemon, int client);

// Gives up on a successor that takes too long to prepare. Call it now and then.
void upgrade_check_time(struct upgrade *upgrade);

// Ends a successor that is still preparing, if there is one.
void upgrade_cancel(struct upgrade *upgrade, const char *cause);

// Once all but the ports has been closed: waits for the successor, and returns whether it runs. If
// not, it has been ended, and `handover` is for the daemon to take its own ports back.
bool upgrade_finish(struct upgrade *upgrade);
