// Which multiprocessor is to run which kind of part; see daemon/engine/placement.h.
#pragma once

#include "lib/short_names.h"

enum { MOST_PLACED_SMS = 256 };

// In the order of the parts' configurations.
enum part_kind { PART_READER, PART_OWNER, PART_END, PART_KIND_COUNT };

struct placement {
    u32 first[PART_KIND_COUNT + 1]; // each kind's first configuration, and then their number
    u32 claimed[PART_KIND_COUNT];   // the blocks that have asked for such a part
    u8 kinds[MOST_PLACED_SMS];      // by %smid
};
