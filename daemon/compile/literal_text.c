#include "daemon/compile/literal_text.h"

#include <string.h>

#include "kernels/util/text.h"

// Pairs of digits, with any blanks between the pairs.
static bool decode_hex(const char *text, struct vector *bytes) {
    for (; *(text += strspn(text, " \t")); text += 2) {
        u32 high = byte_hex_value(text[0]);
        u32 low = byte_hex_value(text[1]);
        if (high > 15 || low > 15)
            return false;
        vector_append(bytes, &(u8){high << 4 | low}, 1);
    }
    return true;
}

bool literal_decode(const char *text, struct vector *bytes) {
    if (strncmp(text, "hex:", strlen("hex:")) == 0)
        return decode_hex(text + strlen("hex:"), bytes);
    text += strncmp(text, "text:", strlen("text:")) == 0 ? strlen("text:") : 0;
    vector_append(bytes, text, strlen(text));
    return true;
}
