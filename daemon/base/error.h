// Failures travel up as a sentence, and whoever can act on them prints it.
#pragma once

#include <stdbool.h>

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

enum exit_status { EXIT_OK = 0, EXIT_RUNTIME = 1, EXIT_USAGE = 2 };

struct error {
    char text[1024];
};

// Sets the text and returns false, for `return fail(...)`.
PRINTF_LIKE(2) bool fail(struct error *error, const char *format, ...);

// Puts "context: " before the text, and returns false.
PRINTF_LIKE(2) bool fail_within(struct error *error, const char *format, ...);

// Prints the error and returns `status`.
int report(const struct error *error, enum exit_status status);

PRINTF_LIKE(1) void log_info(const char *format, ...);
PRINTF_LIKE(1) void log_warning(const char *format, ...);

// A change of the daemon's state, which the journal can be searched for by `event`.
PRINTF_LIKE(2) void log_event(const char *event, const char *format, ...);
// The same, for one that an operator should hear of.
PRINTF_LIKE(2) void log_alarm(const char *event, const char *format, ...);
