// The new daemon's side of an upgrade. In a daemon that was started otherwise, these do nothing.
#pragma once

#include "daemon/supervisor/handover.h"

// Reads the environment, and forks. Call it before any thread starts.
bool predecessor_find(struct error *error);

// NULL if there is no predecessor.
struct handover *predecessor_handover(void);

// Says that this daemon is prepared, and waits until the old sockets are closed.
bool predecessor_await_queues(struct error *error);

// Waits until the saved flows, the taps' files and the sockets' names are free.
bool predecessor_await_state(struct error *error);

// Says that this daemon runs, and waits until it is the service's main process.
void predecessor_dismiss(void);

// Like report, but also gives the cause to whoever asked for the upgrade.
int predecessor_report(const struct error *error, enum exit_status status);
