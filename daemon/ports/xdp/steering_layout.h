// What the daemon and its XDP program agree on.
#pragma once

#include "kernels/platform/types.h"
#include "kernels/sizes.h"

struct steering_rules {
    u32 take_all;
    u32 count;
    u32 matches[MAX_PIPELINES]; // of the pipelines from this port
};

enum steering_counter {
    STEERING_TO_HOST,
    STEERING_TO_HOST_BYTES,
    STEERING_NO_SOCKET,
    STEERING_COUNTER_COUNT,
};
