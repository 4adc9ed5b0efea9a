// Reduces a request target to the authority and the path that a server would act on.
#pragma once

#include "kernels/util/text.h"

struct http_target {
    struct text authority; // absent unless the target names one
    struct text path;      // as sent, without the query
};

// The bytes after the last separator, or all of them if there is none.
DEVICE struct text text_after_last(struct text text, u8 separator) {
    u32 start = text.length;
    ROLLED
    while (start && text.bytes[start - 1] != separator)
        start--;
    return text_from(text, start);
}

// RFC 9112 section 3.2: origin, absolute, authority or asterisk form.
DEVICE struct http_target http_split_target(struct text method, struct text target) {
    target.length = text_find(target, '?');
    target.length = text_find(target, '#');
    struct http_target split = {.path = target};
    if (target.length && target.bytes[0] == '/')
        return split;

    u32 colon = text_find(target, ':');
    if (text_starts_with(text_from(target, colon), TEXT("://"))) {
        struct text rest = text_from(target, colon + 3);
        u32 slash = text_find(rest, '/');
        split.authority = text_after_last(text_before(rest, slash), '@');
        split.path = slash < rest.length ? text_from(rest, slash) : TEXT("/");
    } else if (text_is_keyword(method, TEXT("connect"))) {
        split.authority = text_after_last(target, '@');
        split.path.length = 0;
    }
    return split;
}

// The features of a path that a server would not take literally.
enum { PATH_ABNORMAL = 1, PATH_HAS_PARAMETERS = 2 };

DEVICE u32 http_byte_traits(u8 previous, u8 byte) {
    return (byte == '%' || (previous == '/' && (byte == '/' || byte == '.'))) |
           (byte == ';' ? PATH_HAS_PARAMETERS : 0);
}

DEVICE u32 http_path_traits(struct text path) {
    u32 traits = 0;
    u8 previous = 0;
    ROLLED
    for (u32 i = 0; i < path.length; i++) {
        u8 byte = path.bytes[i];
        traits |= http_byte_traits(previous, byte);
        previous = byte;
    }
    return traits;
}

// Returns the new length of a path whose last segment has just ended (RFC 3986 section 5.2.4).
DEVICE u32 http_drop_dot_segment(const u8 *path, u32 length) {
    if (length >= 2 && path[length - 1] == '.' && path[length - 2] == '/')
        return length - 1;
    if (length < 3 || path[length - 1] != '.' || path[length - 2] != '.' || path[length - 3] != '/')
        return length;
    length -= 2;
    if (length > 1)
        length--;
    ROLLED
    while (length && path[length - 1] != '/')
        length--;
    return length;
}

// Decodes once, then removes dot segments and repeated slashes. `out` holds path.length bytes.
// Servlet containers first cut each segment's ";parameters", which other servers take as its text.
DEVICE_CALL struct text http_normalise_path(struct text path, bool cuts_parameters, u8 *out) {
    u32 length = 0;
    ROLLED
    for (u32 i = 0; i < path.length; i++) {
        u8 byte = path.bytes[i];
        if (byte == ';' && cuts_parameters) {
            i += text_find(text_from(path, i), '/') - 1;
            continue;
        }
        if (byte == '%' && i + 2 < path.length) {
            u32 high = byte_hex_value(path.bytes[i + 1]);
            u32 low = byte_hex_value(path.bytes[i + 2]);
            if (high < 16 && low < 16) {
                byte = high << 4 | low;
                i += 2;
            }
        }
        if (byte == '/')
            length = http_drop_dot_segment(out, length);
        if (byte != '/' || !length || out[length - 1] != '/')
            out[length++] = byte;
    }
    return text_of(out, http_drop_dot_segment(out, length));
}
