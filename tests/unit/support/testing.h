#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail // cmocka's, in favour of the daemon's

#include "daemon/config/spec.h"

// Fails the test with the error's text unless the call succeeds.
#define assert_ok(call, error) assert_string_equal((call) ? "" : (error).text, "")

struct spec *spec_from(const char *text);

// Repeatable: splitmix64.
u64 random_next(u64 *state);
void random_fill(u64 *state, u8 *bytes, size_t length);
