// Whole HTTP connections as a client sends them: a SYN, then two POST requests with text bodies in
// 19 full segments, the last of which carries the FIN. One request in a hundred is for /admin.
#pragma once

#include "kernels/platform/types.h"

enum { CONNECTION_PACKETS = 20 };

// Writes packet `step` of connection `number`, and returns its length: `frame_size`, or 64 for the
// SYN.
u32 connection_frame(u8 *frame, u32 frame_size, u32 number, u32 step);

bool connection_starts_request(u32 step);
