// A content_filter's literals as people write them.
#pragma once

#include "daemon/base/memory.h"

// Appends the literal's bytes. Returns false if what follows "hex:" is not pairs of digits.
bool literal_decode(const char *text, struct vector *bytes);
