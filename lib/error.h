// A failure travels up the call stack as a sentence, and whoever can act on it prints it.
#pragma once

#include <stdbool.h>

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

struct error {
    char text[1024];
};

// Sets the text and returns false, for `return fail(...)`.
PRINTF_LIKE(2) bool fail(struct error *error, const char *format, ...);

// Puts "context: " before the text, and returns false.
PRINTF_LIKE(2) bool fail_within(struct error *error, const char *format, ...);
