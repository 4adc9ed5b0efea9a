// Puts a thread between the daemon and its log, so that a full pipe or a stuck journal holds up
// neither the supervisor nor a worker. What finds no room is counted, and the log later says so.
#pragma once

#include <stddef.h>

#include "daemon/base/error.h"

// The priority of text that is no entry of ours, such as a library's. It is written as it is.
enum { PLAIN_TEXT = -1 };

// From here on, whatever is printed to `stderr` takes the queue too.
bool log_queue_start(struct error *error);

// `priority` is syslog's, and `event` is NULL or a literal. Before the start it writes at once.
void log_queue_add(int priority, const char *event, const char *text, size_t length);

// Waits for a second at most. `exit` calls it, but `_exit` does not.
void log_queue_flush(void);
