// Reads the spec again and puts it in force, while packets keep flowing.
#pragma once

#include "daemon/supervisor/control.h"

struct reloader;

struct reloader *reloader_create(struct daemon *daemon, struct error *error);
void reloader_free(struct reloader *reloader);

// The files are read after the call, so a reload that is under way is followed by another.
// `client` is a control socket's that awaits the outcome, or -1.
void reloader_ask(struct reloader *reloader, int client);
// With "force": true, the request takes lists that have shrunk.
control_handler reload_handle;

// Completes a switch that is under way, once the engine has stopped.
void reloader_settle(struct reloader *reloader);

// Appends the counts of reloads, and the sizes of the lists in force.
void reloader_report(const struct reloader *reloader, struct vector *samples);
