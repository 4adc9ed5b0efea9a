// Whole TCP connections as a client sends them, in rounds of 20 packets with two messages each.
//
// An HTTP round is a SYN and two POST requests with text bodies, in 19 full segments. A TLS round
// is two connections, each a SYN, a ClientHello and text in 9 segments. The last segment carries
// the FIN. One message in a hundred is meant to be blocked, and is the last of its connection.
#pragma once

#include "kernels/platform/types.h"

enum { ROUND_PACKETS = 20 };

enum traffic_kind {
    TRAFFIC_HTTP,  // from 198.18.0.0/16; the blocked requests are for /admin
    TRAFFIC_MIXED, // half TLS, from anywhere; blocked by path, host, server name or content
};

// Writes packet `step` of round `number`, and returns its length: `frame_size`, or 64 for a SYN.
u32 connection_frame(u8 *frame, enum traffic_kind kind, u32 frame_size, u32 number, u32 step);

bool connection_starts_message(u32 step);
