// An IPv6 address has many spellings (RFC 4291 section 2.2), so a set of names holds just one.
#pragma once

#include "kernels/util/text.h"

enum { IPV6_GROUPS = 8, IPV6_PLAIN_BYTES = 5 * IPV6_GROUPS };

DEVICE bool ipv6_read_dotted(struct text text, u32 *address) {
    u32 parts = 0;
    u32 part = 0;
    for (u32 i = 0; i <= text.length; i++) {
        if (i == text.length || text.bytes[i] == '.') {
            *address = *address << 8 | part;
            part = 0;
            parts++;
        } else if (byte_is_digit(text.bytes[i]) && part * 10 + (text.bytes[i] & 0xf) <= 0xff) {
            part = part * 10 + (text.bytes[i] & 0xf);
        } else {
            return false;
        }
    }
    return parts == 4;
}

// Returns the number of groups that the field adds, or 0 if it is none.
DEVICE u32 ipv6_read_field(struct text field, u16 *groups) {
    u32 value = 0;
    if (text_find(field, '.') < field.length) {
        bool ok = ipv6_read_dotted(field, &value);
        groups[0] = value >> 16;
        groups[1] = value;
        return ok ? 2 : 0;
    }
    for (u32 i = 0; i < field.length; i++) {
        if (i == 4 || byte_hex_value(field.bytes[i]) > 15)
            return 0;
        value = value << 4 | byte_hex_value(field.bytes[i]);
    }
    groups[0] = value;
    return 1;
}

// Writes every group as four digits and a colon. A zone is ignored.
DEVICE_CALL bool ipv6_spell_plainly(struct text text, u8 *plain) {
    enum { NO_GAP = 0xff };
    u16 groups[IPV6_GROUPS + 1];
    u32 count = 0;
    u32 gap = NO_GAP;
    text.length = text_find(text, '%');
    while (text.length) {
        struct text field = text_before(text, text_find(text, ':'));
        text = text_from(text, min_u32(field.length + 1, text.length));
        if (!field.length) {
            if (gap != NO_GAP && gap != count)
                return false;
            gap = count;
            continue;
        }
        u32 added = count < IPV6_GROUPS ? ipv6_read_field(field, groups + count) : 0;
        if (!added)
            return false;
        count += added;
    }
    if (gap == NO_GAP ? count != IPV6_GROUPS : count >= IPV6_GROUPS)
        return false;
    for (u32 i = 0, zeros = IPV6_GROUPS - count; i < IPV6_GROUPS; i++) {
        u32 value = i < gap ? groups[i] : 0;
        if (i >= gap + zeros)
            value = groups[i - zeros];
        for (u32 digit = 0; digit < 4; digit++)
            *plain++ = "0123456789abcdef"[value >> (12 - 4 * digit) & 0xf];
        *plain++ = ':';
    }
    return true;
}
