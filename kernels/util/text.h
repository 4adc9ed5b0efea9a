// Runs of bytes from the wire or from a program's tables.
#pragma once

#include "kernels/util/bytes.h"

struct text {
    const u8 *bytes; // NULL where absent, which differs from empty
    u32 length;
};

// How much some bytes look like the start of a message.
enum likeness {
    LIKE_NOT,
    LIKE_BARELY, // more bytes could still make them one
    LIKE_START,  // they are how a usual one starts
    LIKE_SURELY,
};

DEVICE struct text text_of(const u8 *bytes, u32 length) {
    return (struct text){.bytes = bytes, .length = length};
}

// A GPU loads the whole vec16s that a text touches, so a literal has spare bytes on both sides.
#define TEXT_MARGIN "               "
#define TEXT(literal)                                                               \
    text_of((const u8 *)(TEXT_MARGIN literal TEXT_MARGIN) + sizeof TEXT_MARGIN - 1, \
            sizeof(literal) - 1)

static_assert(sizeof TEXT_MARGIN == VEC16_BYTES, "one byte of a vec16 is the text's");

DEVICE struct text text_before(struct text text, u32 end) {
    return text_of(text.bytes, end);
}

DEVICE struct text text_from(struct text text, u32 start) {
    return text_of(text.bytes + start, text.length - start);
}

// Returns the text's length where the byte is absent.
DEVICE u32 text_find(struct text text, u8 wanted) {
    return bytes_find(text.bytes, text.length, wanted);
}

DEVICE u8 byte_lower(u8 byte) {
    return (u32)byte - 'A' < 26 ? byte + ('a' - 'A') : byte;
}

DEVICE bool byte_is_blank(u8 byte) {
    return byte == ' ' || byte == '\t';
}

DEVICE bool byte_is_digit(u8 byte) {
    return byte >= '0' && byte <= '9';
}

DEVICE bool byte_is_letter(u8 byte) {
    return byte_lower(byte) >= 'a' && byte_lower(byte) <= 'z';
}

// Returns 16 for anything but a hexadecimal digit.
DEVICE u32 byte_hex_value(u8 byte) {
    if (byte_is_digit(byte))
        return byte - '0';
    byte = byte_lower(byte);
    return byte >= 'a' && byte <= 'f' ? byte - 'a' + 10 : 16;
}

DEVICE struct text text_skip_blanks(struct text text) {
    ROLLED
    while (text.length && byte_is_blank(text.bytes[0]))
        text = text_from(text, 1);
    return text;
}

DEVICE struct text text_trim(struct text text) {
    text = text_skip_blanks(text);
    ROLLED
    while (text.length && byte_is_blank(text.bytes[text.length - 1]))
        text.length--;
    return text;
}

// Texts of equal length usually match, and without an early exit the loads can overlap.
DEVICE_CALL bool text_equal_nocase(struct text a, struct text b) {
    if (a.length != b.length)
        return false;
    u32 differences = 0;
    for (u32 i = 0; i < a.length; i++)
        differences |= byte_lower(a.bytes[i]) ^ byte_lower(b.bytes[i]);
    return !differences;
}

enum { KEYWORD_WORDS = 5 };

// `words` hold the start of a text of that length. `keyword` is a constant in lower case that fits
// KEYWORD_WORDS.
DEVICE bool words_are_keyword(const u32 *words, u32 length, struct text keyword) {
    u32 differences = length ^ keyword.length;
    UNROLLED
    for (u32 word = 0; word < KEYWORD_WORDS; word++) {
        u32 wanted = 0;
        u32 compared = 0;
        UNROLLED
        for (u32 i = 0; i < 4; i++) {
            bool within = 4 * word + i < keyword.length;
            u8 byte = within ? keyword.bytes[4 * word + i] : 0;
            wanted |= (u32)byte << 8 * i;
            compared |= within ? (byte_is_letter(byte) ? 0xdfU : 0xffU) << 8 * i : 0;
        }
        differences |= compared ? (words[word] ^ wanted) & compared : 0;
    }
    return !differences;
}

// For such a keyword. It is compared four bytes at a time.
DEVICE bool text_is_keyword(struct text text, struct text keyword) {
    if (text.length != keyword.length)
        return false;
    u32 words[KEYWORD_WORDS];
    bytes_load_words(words, (keyword.length + 3) / 4, text.bytes, keyword.length, 0);
    return words_are_keyword(words, keyword.length, keyword);
}

// The first eight bytes or fewer, the first one lowest.
DEVICE u64 text_first_word(struct text text) {
    u64 word = 0;
    UNROLLED
    for (u32 i = 0; i < sizeof word; i++)
        word |= i < text.length ? (u64)text.bytes[i] << 8 * i : 0;
    return word;
}

DEVICE bool text_starts_with(struct text text, struct text start) {
    if (text.length < start.length)
        return false;
    for (u32 i = 0; i < start.length; i++)
        if (text.bytes[i] != start.bytes[i])
            return false;
    return true;
}

DEVICE struct text text_copy(u8 *to, struct text text) {
    bytes_copy_run(to, text.bytes, text.length);
    return text_of(to, text.length);
}
