// Puts a thread between the daemon and its log, so that a full pipe or a stuck journal blocks
// neither the supervisor nor a worker. Lines that do not fit in the queue are counted, and the
// count is logged later.
#pragma once

#include <stddef.h>

#include "lib/error.h"

// The priority of text that is no entry of ours, such as a library's. It is written as it is.
enum { PLAIN_TEXT = -1 };

// From here on, whatever is printed to `stderr` takes the queue too.
bool log_queue_start(struct error *error);

// `priority` is syslog's, and `event` is NULL or a literal. Before log_queue_start it writes
// directly.
void log_queue_add(int priority, const char *event, const char *text, size_t length);

// Waits up to a second for the queue to empty. `exit` calls it, but `_exit` does not.
void log_queue_flush(void);
