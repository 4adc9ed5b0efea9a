#pragma once

#include "kernels/net/parse.h"

// The same for both directions between two hosts, and for all their fragments; 0 unless it is IP.
// The high bits are the best mixed.
DEVICE u32 address_hash(frame_ref frame, const struct headers *headers) {
    u32 sum = 0;
    for (u32 i = 0; headers->flags & HAS_ADDRESSES && i < 2 * address_bytes(headers); i += 4)
        sum += frame_u32(frame, src_address_offset(headers) + i);
    return sum * 0x9e3779b1U;
}
