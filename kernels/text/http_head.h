// Reads the head of an HTTP/1 request (RFC 9112) from contiguous bytes, as leniently as servers do:
// what a server would take for a request must not slip by as something else.
#pragma once

#include "kernels/text/text.h"

enum { HTTP_MAX_METHOD_BYTES = 32 };

struct http_head {
    struct text method;
    struct text target; // absent if the bytes end within it
    struct text host;   // the Host header
    struct text fields; // the whole header lines at hand
    u32 length;         // with the empty line; 0 if the bytes end first
    u64 body_length;
    bool chunked;
    bool ambiguous; // servers would disagree on its host, its headers or where it ends
};

DEVICE bool byte_is_token(u8 byte) { // RFC 9110 section 5.6.2
    const u64 below_64 = 0x03ff6cfa00000000;
    const u64 from_64 = 0x57ffffffc7fffffe;
    return byte < 128 && ((byte < 64 ? below_64 : from_64) >> byte % 64 & 1);
}

// Moves the first line, without its ending, from `rest` to `line`, if it is whole.
DEVICE bool http_take_line(struct text *rest, struct text *line) {
    u32 end = text_find(*rest, '\n');
    if (end == rest->length)
        return false;
    *line = text_before(*rest, end - (end && rest->bytes[end - 1] == '\r'));
    *rest = text_from(*rest, end + 1);
    return true;
}

// The value is absent in a line without a colon.
DEVICE void http_split_field(struct text line, struct text *name, struct text *value) {
    u32 colon = text_find(line, ':');
    *name = text_before(line, colon);
    *value = colon < line.length ? text_trim(text_from(line, colon + 1)) : text_of(NULL, 0);
}

// A line that lacks a version is a request only with a registered method and a fitting target.
// Otherwise any payload that starts with a word and a blank would be one.
DEVICE bool http_looks_like_request(struct text start, struct text target) {
    if (text_starts_with(start, TEXT("CONNECT ")))
        return true;
    bool known = text_starts_with(start, TEXT("GET ")) || text_starts_with(start, TEXT("POST ")) ||
                 text_starts_with(start, TEXT("HEAD ")) || text_starts_with(start, TEXT("PUT ")) ||
                 text_starts_with(start, TEXT("DELETE ")) ||
                 text_starts_with(start, TEXT("OPTIONS ")) ||
                 text_starts_with(start, TEXT("PATCH ")) || text_starts_with(start, TEXT("TRACE "));
    return known &&
           (!target.length || target.bytes[0] == '/' ||
            text_equal_nocase(text_before(target, min_u32(target.length, 4)), TEXT("http")));
}

// Cuts a final "HTTP/x.y" off the line, if there is one.
DEVICE bool http_cut_version(struct text *line) {
    u32 start = line->length;
    while (start && !byte_is_blank(line->bytes[start - 1]))
        start--;
    struct text word = text_from(*line, start);
    if (!start || word.length < 6 || !text_equal_nocase(text_before(word, 5), TEXT("HTTP/")))
        return false;
    *line = text_trim(text_before(*line, start));
    return true;
}

DEVICE void http_read_content_length(struct http_head *head, struct text value, bool repeated) {
    u64 length = 0;
    head->ambiguous |= value.length == 0 || value.length > 18;
    for (u32 i = 0; i < value.length; i++) {
        head->ambiguous |= !byte_is_digit(value.bytes[i]);
        length = length * 10 + (value.bytes[i] & 0xf);
    }
    head->ambiguous |= repeated && length != head->body_length;
    head->body_length = length;
}

// Returns whether the empty line was reached.
DEVICE bool http_read_fields(struct http_head *head, struct text *rest) {
    bool has_length = false;
    struct text line;
    head->fields = text_before(*rest, 0);
    while (http_take_line(rest, &line)) {
        if (!line.length)
            return true;
        head->fields.length = rest->bytes - head->fields.bytes;
        struct text name;
        struct text value;
        http_split_field(line, &name, &value);
        if (!value.bytes && !byte_is_blank(line.bytes[0]))
            continue;
        // RFC 9112 sections 5.1 and 5.2: a blank before the colon, or a folded line.
        if (text_trim(name).length != name.length) {
            head->ambiguous = true;
        } else if (text_equal_nocase(name, TEXT("host"))) {
            if (head->host.bytes)
                head->ambiguous |= !text_equal_nocase(head->host, value);
            else
                head->host = value;
        } else if (text_equal_nocase(name, TEXT("content-length"))) {
            http_read_content_length(head, value, has_length);
            has_length = true;
        } else if (text_equal_nocase(name, TEXT("transfer-encoding"))) {
            head->chunked = true;
        }
    }
    return false;
}

// The length of the method that starts `start` and is followed by a blank, or 0.
DEVICE u32 http_method_length(struct text start) {
    u32 limit = min_u32(start.length, HTTP_MAX_METHOD_BYTES + 1);
    u32 length = 0;
    while (length < limit && byte_is_token(start.bytes[length]))
        length++;
    return length < limit && byte_is_blank(start.bytes[length]) ? length : 0;
}

// Returns whether `bytes` start with a request, and then fills `head` as far as they go.
DEVICE bool http_read_head(struct text bytes, struct http_head *head) {
    struct text start = bytes;
    while (start.length && (start.bytes[0] == '\r' || start.bytes[0] == '\n')) // section 2.2
        start = text_from(start, 1);
    u32 method_length = http_method_length(start);
    if (!method_length)
        return false;

    struct text rest = text_from(start, method_length);
    struct text line = rest;
    bool whole_line = http_take_line(&rest, &line);
    line = text_skip_blanks(line);
    struct text target = text_trim(line);
    bool has_version = whole_line && http_cut_version(&target);
    if (!has_version && ((whole_line && !target.length) || !http_looks_like_request(start, target)))
        return false;

    struct http_head fresh = {
        text_before(start, method_length), target, {NULL, 0}, {rest.bytes, 0}, 0, 0, false, false};
    *head = fresh;
    if (!whole_line) {
        u32 end = text_find(line, ' ');
        head->target = end < line.length ? text_before(line, end) : text_of(NULL, 0);
    } else if (!has_version || http_read_fields(head, &rest)) { // HTTP/0.9 has no header lines
        head->length = rest.bytes - bytes.bytes;
    }
    return true;
}
