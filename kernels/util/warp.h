// What the library's warp functions lack.
#pragma once

#include "lib/short_names.h"

DEVICE u64 warp_shuffle_u64(u64 value, u32 lane) {
    u64 high = warp_shuffle(value >> 32, lane);
    return high << 32 | warp_shuffle(value, lane);
}
