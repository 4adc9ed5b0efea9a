#include "daemon/compile/stages/rate.h"

#include "daemon/base/threads.h"

u32 rate_compile(struct builder *builder, const struct node *map, struct rate_limit limit) {
    double cost = (double)NS_PER_S * RATE_TICKS_IN_NS / limit.speed.per_second;
    struct rate rate = {.slot = builder_program(builder)->rate_count++,
                        .burst = RATE_TICKS_IN_NS * limit.burst_ns};
    if (limit.speed.in_bits)
        rate.kibibyte_cost = (u64)(cost * 8 * 1024 + 0.5);
    else
        rate.packet_cost = (u64)(cost + 0.5);
    if (rate.slot == MAX_RATES)
        reader_fail(builder->reader, map->place,
                    "a spec has at most %d rules with 'over', and a respond stage counts as %d",
                    MAX_RATES, BUDGET_COUNT);
    return builder_add(builder, &rate, sizeof rate);
}
