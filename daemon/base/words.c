#include "daemon/base/words.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "kernels/util/text.h"

static void append(struct phrase *phrase, const char *text) {
    strncat(phrase->text, text, sizeof phrase->text - 1 - strlen(phrase->text));
}

size_t utf8_length(const u8 *bytes, size_t length, u32 *code_point) {
    static const u32 least[] = {0, 0, 0x80, 0x800, 0x10000};
    *code_point = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    size_t size = (size_t)__builtin_clz(~((u32)bytes[0] << 24));
    if (size < 2 || size > 4 || size > length)
        return 0;
    u32 value = bytes[0] & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if (bytes[i] >> 6 != 2)
            return 0;
        value = value << 6 | (bytes[i] & 0x3f);
    }
    if (value < least[size] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return 0;
    *code_point = value;
    return size;
}

size_t byte_order_mark_length(const char *text) {
    static const char mark[] = "\xef\xbb\xbf";
    return strncmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
}

static bool is_visible(u32 code_point) {
    return code_point >= ' ' && (code_point < 0x7f || code_point > 0xa0) &&
           (code_point < 0x2000 || code_point > 0x200f) &&
           (code_point < 0x2028 || code_point > 0x202f) && code_point != 0xfeff;
}

struct phrase quoted(const char *text) {
    enum { MAX_BYTES = 200 };
    struct phrase phrase = {"'"};
    size_t left = strlen(text);
    while (left && strlen(phrase.text) < MAX_BYTES) {
        u32 code_point;
        size_t size = utf8_length((const u8 *)text, left, &code_point);
        char shown[16];
        if (size && is_visible(code_point))
            snprintf(shown, sizeof shown, "%.*s", (int)size, text);
        else
            snprintf(shown, sizeof shown, size > 1 ? "\\u%04x" : "\\x%02x", code_point);
        append(&phrase, shown);
        text += size ? size : 1;
        left -= size ? size : 1;
    }
    append(&phrase, left ? "...'" : "'");
    return phrase;
}

struct phrase alternatives(const char *const *words) {
    struct phrase phrase = {""};
    for (size_t i = 0; words[i]; i++) {
        if (i)
            append(&phrase, words[i + 1] ? ", " : " or ");
        append(&phrase, words[i]);
    }
    return phrase;
}

enum { LONGEST_WORD = 40 };

// Insertions, deletions, substitutions and swaps of neighbours.
static u32 edit_distance(const char *a, u32 a_length, const char *b, u32 b_length) {
    u32 cost[LONGEST_WORD + 1][LONGEST_WORD + 1];
    for (u32 i = 0; i <= a_length; i++) {
        for (u32 j = 0; j <= b_length; j++) {
            cost[i][j] = i + j;
            if (!i || !j)
                continue;
            bool differ = byte_lower(a[i - 1]) != byte_lower(b[j - 1]);
            cost[i][j] =
                min_u32(cost[i - 1][j - 1] + differ, min_u32(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = min_u32(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a_length][b_length];
}

struct phrase suggestion(const char *typed, const char *const *words) {
    struct phrase phrase = {""};
    u32 typed_length = strnlen(typed, LONGEST_WORD);
    u32 best = ~0U;
    for (; *words; words++) {
        u32 length = strnlen(*words, LONGEST_WORD);
        u32 distance = edit_distance(typed, typed_length, *words, length);
        bool near = 2 * distance < max_u32(typed_length, length) ||
                    (typed_length >= 3 && strcasestr(*words, typed));
        if (near && distance < best) {
            best = distance;
            snprintf(phrase.text, sizeof phrase.text, "did you mean '%s'? ", *words);
        }
    }
    return phrase;
}

int word_index(const char *word, const char *const *words) {
    for (int i = 0; words[i]; i++)
        if (strcasecmp(word, words[i]) == 0)
            return i;
    return -1;
}

bool starts_with_any(const char *text, const char *const *starts) {
    for (; *starts; starts++)
        if (strncasecmp(text, *starts, strlen(*starts)) == 0)
            return true;
    return false;
}

bool parse_number(const char *text, u64 *value) {
    u32 base = 10;
    if (strncasecmp(text, "0x", 2) == 0) {
        base = 16;
        text += 2;
    } else if (text[0] == '0' && text[1]) {
        return false;
    }
    *value = 0;
    for (const char *at = text; *at; at++) {
        u32 digit = byte_hex_value(*at);
        if (digit >= base || __builtin_mul_overflow(*value, base, value) ||
            __builtin_add_overflow(*value, digit, value))
            return false;
    }
    return *text != '\0';
}

const char *plural(u64 count) {
    return count == 1 ? "" : "s";
}
