// Lists of patterns in which `*` stands for any run of bytes. A list is a table of tables of bytes.
#pragma once

#include "kernels/program.h"
#include "kernels/text/text.h"

DEVICE struct text program_text(const struct program *program, struct table bytes) {
    return text_of(PROGRAM_AT(program, u8, bytes.offset), bytes.count);
}

// On a mismatch only the latest star needs to take more bytes, so nothing recurses.
DEVICE bool pattern_matches(struct text pattern, struct text value) {
    u8 last = pattern.length ? pattern.bytes[pattern.length - 1] : '*';
    if (last != '*' && (!value.length || value.bytes[value.length - 1] != last))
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
        } else if (at < pattern.length && pattern.bytes[at] == value.bytes[i]) {
            at++;
            i++;
        } else if (after_star) {
            at = after_star;
            star_end++;
            i = star_end += text_find(text_from(value, star_end), pattern.bytes[at]);
        } else {
            return false;
        }
    }
    ROLLED
    while (at < pattern.length && pattern.bytes[at] == '*')
        at++;
    return at == pattern.length;
}

DEVICE_CALL bool patterns_match(const struct program *program, struct table list,
                                struct text value) {
    const struct table *patterns = PROGRAM_AT(program, struct table, list.offset);
    ROLLED
    for (u32 i = 0; i < list.count; i++)
        if (pattern_matches(program_text(program, patterns[i]), value))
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
