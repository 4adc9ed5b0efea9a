// How full the flow table and its pools are, for the statistics.
#pragma once

#include "kernels/flow/buffers.h"

struct flow_counts {
    u32 flows;
    u32 buffers[POOL_COUNT];
    u32 evictions[POOL_COUNT]; // ever; it wraps
};

// Of every `step`th buffer from `first` on.
DEVICE u32 pool_buffers_in_use(const struct buffer_pool *pool, u32 first, u32 step, u32 now_s) {
    u32 count = 0;
    for (u32 i = first; i < pool->count; i += step)
        count += slot_is_in_use(&pool->slots[i], now_s);
    return count;
}
