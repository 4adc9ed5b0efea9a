// control.sock, for the daemon's owner alone. A client sends one line of JSON, an object whose
// "verb" names a command. The first line back is an answer: an object with
// the command's exit "status" and a list of "messages". The rest depends on the verb.
#pragma once

#include <jansson.h>

#include "daemon/base/log.h"

#define CONTROL_SOCKET "control.sock"

// `messages` ends with NULL.
void control_answer(int client, enum exit_status status, const char *const *messages);
// Answers with one message, and closes the socket.
void control_refuse(int client, enum exit_status status, const char *message);

// The client's side: sends the request, prints the answer's messages, and returns its status. If
// `connection` is not NULL and the status is EXIT_OK, the socket stays open there.
int control_ask(const char *runtime_dir, const json_t *request, int *connection);
// For a verb with a second answer: prints its messages, and returns its status.
int control_await_answer(int connection);
