// control.sock, for the daemon's owner alone. A client sends one line of JSON, an object whose
// "verb" names a row of the table in control.c. The first line back is an answer: an object with
// the command's exit "status" and a list of "messages". What follows that is the verb's own.
#pragma once

#include <jansson.h>
#include <systemd/sd-event.h>

#include "daemon/supervisor/daemon.h"

#define CONTROL_SOCKET "control.sock"

struct control;

// The loop must not run again once it has been stopped, or has failed to start.
struct control *control_start(struct daemon *daemon, const char *runtime_dir, struct error *error);
void control_stop(struct control *control);

// A verb's handler runs in the supervisor's loop, and must close `client`, now or later. The socket
// does not block.
typedef void control_handler(struct daemon *daemon, const json_t *request, int client);

// `messages` ends with NULL.
void control_answer(int client, enum exit_status status, const char *const *messages);

// The client's side: sends the request, prints the answer's messages, and returns its status. If
// `connection` is not NULL and the status is EXIT_OK, the socket stays open there.
int control_ask(const char *runtime_dir, const json_t *request, int *connection);
