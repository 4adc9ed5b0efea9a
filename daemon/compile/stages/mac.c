#include "daemon/compile/stages/mac.h"

#include <string.h>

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
        reader_fail(value->reader, value->node->place,
                    "%s cannot be %s; allowed: six bytes, as in 02:00:00:00:00:01", value->key,
                    quoted(text).text);
}

void read_source_mac(const struct option_value *value) {
    read_mac(value);
    if (*(const u8 *)value->field & 1)
        reader_fail(value->reader, value->node->place, "%s cannot be %s, which is a group address",
                    value->key, quoted(value->node->text).text);
}
