// Text for the bodies of generated messages.
#pragma once

#include "gpuwire/device/types.h"

// Markup, JSON and sentences of made-up words, too varied for a matcher's caches. The same seed
// gives the same bytes.
void prose_fill(u8 *bytes, u32 length, u32 seed);
