// Serves `gpuwire set` on control.sock. The request is {"verb": "set", "set": NAME, "list": BOOL}.
//
// The answer is followed by the first line of a stream, as daemon/sets/format.h has it. For a list,
// the daemon then sends the entries. Otherwise the client sends its changes, and gets a second
// answer once they are in force and saved. Either ends its blocks with an empty one.
#pragma once

#include <jansson.h>

#include "daemon/supervisor/sets.h"

// It closes the socket, now or later.
void set_clients_add(struct sets *sets, const json_t *request, int client);

// Answers those whose changes have been saved.
void set_clients_answer(struct sets *sets);

// Hangs up on all.
void set_clients_dismiss(struct sets *sets);
