// The program's exit statuses and its log.
#pragma once

#include "lib/error.h"

enum exit_status { EXIT_OK = 0, EXIT_RUNTIME = 1, EXIT_USAGE = 2 };

// Prints the error and returns `status`.
int report(const struct error *error, enum exit_status status);

PRINTF_LIKE(1) void log_info(const char *format, ...);
PRINTF_LIKE(1) void log_warning(const char *format, ...);

// A change of the daemon's state, which the journal can be searched for by `event`.
PRINTF_LIKE(2) void log_event(const char *event, const char *format, ...);
// Like log_event, at the priority of a warning.
PRINTF_LIKE(2) void log_alarm(const char *event, const char *format, ...);

// Where standard error is systemd's journal, adds NAME=value to every later entry, in place of that
// name's last value. Only one thread may call it, and an entry that another thread writes meanwhile
// may get a mixture of the two values.
void journal_add_field(const char *name, const char *value);

// Puts a thread between the daemon and its log, so that a full pipe or a stuck journal blocks
// neither the supervisor nor a worker. Whatever is printed to `stderr` takes the queue too. Lines
// that do not fit in the queue are counted, and the count is logged later.
bool log_queue_start(struct error *error);

// Waits up to a second for the queue to empty. `exit` calls it, but `_exit` does not.
void log_queue_flush(void);
