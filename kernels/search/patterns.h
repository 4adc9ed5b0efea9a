// Lists of patterns in which `*` stands for any run of bytes. A list is a table of tables of bytes.
#pragma once

#include "kernels/abi/program.h"
#include "kernels/util/text.h"

DEVICE struct text program_text(const struct program *program, struct table bytes) {
    return text_of(PROGRAM_AT(program, u8, bytes.offset), bytes.count);
}

DEVICE u8 byte_folded(u8 byte, bool nocase) {
    return nocase ? byte_lower(byte) : byte;
}

// On a mismatch only the latest star needs to take more bytes, so nothing recurses. For `nocase`,
// the pattern must be in lower case.
DEVICE bool pattern_matches(struct text pattern, struct text value, bool nocase) {
    u8 last = pattern.length ? pattern.bytes[pattern.length - 1] : '*';
    if (last != '*' &&
        (!value.length || byte_folded(value.bytes[value.length - 1], nocase) != last))
        return false;
    u32 at = 0;
    u32 after_star = 0;
    u32 star_end = 0;
    ROLLED
    for (u32 i = 0; i < value.length;) {
        if (at < pattern.length && pattern.bytes[at] == '*') {
            after_star = ++at;
            star_end = i;
            if (at == pattern.length)
                return true;
        } else if (at < pattern.length &&
                   pattern.bytes[at] == byte_folded(value.bytes[i], nocase)) {
            at++;
            i++;
        } else if (after_star) {
            at = after_star;
            star_end++;
            if (!nocase || !byte_is_letter(pattern.bytes[at]))
                star_end += text_find(text_from(value, star_end), pattern.bytes[at]);
            i = star_end;
        } else {
            return false;
        }
    }
    ROLLED
    while (at < pattern.length && pattern.bytes[at] == '*')
        at++;
    return at == pattern.length;
}

DEVICE_CALL bool patterns_match(const struct program *program, struct table list, struct text value,
                                bool nocase) {
    const struct table *patterns = PROGRAM_AT(program, struct table, list.offset);
    ROLLED
    for (u32 i = 0; i < list.count; i++)
        if (pattern_matches(program_text(program, patterns[i]), value, nocase))
            return true;
    return false;
}

DEVICE bool words_contain_nocase(const struct program *program, struct table list,
                                 struct text word) {
    const struct table *words = PROGRAM_AT(program, struct table, list.offset);
    ROLLED
    for (u32 i = 0; i < list.count; i++)
        if (text_equal_nocase(program_text(program, words[i]), word))
            return true;
    return false;
}
