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
