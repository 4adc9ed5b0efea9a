#include "daemon/compile/stages/shared_options.h"

#include <string.h>
#include <sys/param.h>

#include "lib/threads.h"

static bool parse_mac(const char *text, u8 *mac) {
    if (strlen(text) != 3 * MAC_BYTES - 1)
        return false;
    for (u32 i = 0; i < MAC_BYTES; i++, text += 3) {
        u32 high = byte_hex_value(text[0]);
        u32 low = byte_hex_value(text[1]);
        if (high > 15 || low > 15 || (text[2] && text[2] != ':' && text[2] != '-'))
            return false;
        mac[i] = high << 4 | low;
    }
    return true;
}

void read_mac(const struct option_value *value) {
    const char *text = read_text(value->reader, value->node, value->key);
    if (!text)
        return;
    fprintf(((struct stage_build *)value->context)->builder->plan, ", %s: %s", value->key, text);
    if (!parse_mac(text, value->field))
        REFUSE_VALUE(value->reader, value->node, value->key,
                     "; allowed: six bytes, as in 02:00:00:00:00:01");
}

void read_source_mac(const struct option_value *value) {
    read_mac(value);
    if (*(const u8 *)value->field & 1)
        REFUSE_VALUE(value->reader, value->node, value->key, ", which is a group address");
}

u32 rate_compile(struct builder *builder, const struct node *map, struct rate_limit limit) {
    double cost = (double)NS_PER_S * RATE_TICKS_IN_NS / limit.speed.per_second;
    struct rate rate = {.slot = builder_program(builder)->rate_count++,
                        .scope = RATE_FOR_ALL,
                        .burst = RATE_TICKS_IN_NS * limit.burst_ns};
    if (limit.speed.in_bits)
        rate.kibibyte_cost = (u64)(cost * 8 * 1024 + 0.5);
    else
        rate.packet_cost = (u64)(cost + 0.5);
    // A packet passes while any of the burst is left, and a little comes back during the burst. So
    // half a packet is held back, or the burst would be one packet too long.
    u64 half = rate.packet_cost / 2;
    rate.burst = rate.burst >= 2 * half ? rate.burst - half : MIN(rate.burst, half);
    if (rate.slot == MAX_RATES)
        reader_fail(builder->reader, map->place,
                    "a spec has at most %d rules with 'over', and a respond stage counts as %d",
                    MAX_RATES, BUDGET_COUNT);
    return builder_add(builder, &rate, sizeof rate);
}
