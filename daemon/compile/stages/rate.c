#include "daemon/compile/stages/rate.h"

#include "daemon/base/threads.h"

struct speed rate_read_speed(struct reader *reader, const struct node *map, const char *key,
                             struct speed absent) {
    const struct node *node = node_get(map, key);
    const char *text = read_text(reader, node, key);
    struct speed speed;
    if (!text)
        return absent;
    if (parse_speed(text, &speed) && speed.per_second >= (speed.in_bits ? 1e3 : 0.01) &&
        speed.per_second <= (speed.in_bits ? 1e13 : 1e9))
        return speed;
    reader_fail(reader, node->place,
                "%s cannot be %s; allowed: 0.01pps to 1Gpps, or 1kbit to 10000Gbit", key,
                quoted(text).text);
    return absent;
}

u32 rate_compile(struct builder *builder, const struct node *map, struct speed speed) {
    struct reader *reader = builder->reader;
    double cost = (double)NS_PER_S * RATE_TICKS_IN_NS / speed.per_second;
    struct rate rate = {.slot = builder_program(builder)->rate_count++};
    rate.burst =
        RATE_TICKS_IN_NS * read_duration(reader, map, "burst", "1us", "1h", 100 * NS_PER_MS);
    if (speed.in_bits)
        rate.kibibyte_cost = (u64)(cost * 8 * 1024 + 0.5);
    else
        rate.packet_cost = (u64)(cost + 0.5);
    if (rate.slot == MAX_RATES)
        reader_fail(reader, map->place,
                    "a spec has at most %d rules with 'over', and a respond stage counts as %d",
                    MAX_RATES, BUDGET_COUNT);
    return builder_add(builder, &rate, sizeof rate);
}
