// Parses the head of an HTTP/1 request (RFC 9112) from contiguous bytes, as leniently as servers
// do: whatever a server would accept as a request must not pass as some other payload.
#pragma once

#include "kernels/proto/http_target.h"

enum { HTTP_MAX_METHOD_BYTES = 32 };

struct http_head {
    struct text method;
    struct text target;     // absent if the bytes end within it
    struct text host;       // the Host header
    struct text other_host; // the last Host header that differs from the first
    struct text fields;     // the complete header lines so far
    u32 length;             // with the empty line; 0 if the bytes end first
    u64 body_length;
    bool has_version;
    bool chunked;
    bool opens_tunnel;  // the request is a CONNECT, or asks for an upgrade
    bool body_optional; // a server may parse the next request in place of the body
    bool ambiguous;     // servers would disagree on where it ends
    bool host_unclear;  // servers would disagree on its host
    bool has_odd_lines; // see http_line_is_odd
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

// Splits a header line. The value keeps its blanks, and is absent if the line has no colon.
DEVICE void http_split_field(struct text line, struct text *name, struct text *value) {
    u32 colon = text_find(line, ':');
    *name = text_before(line, colon);
    *value = colon < line.length ? text_from(line, colon + 1) : text_of(NULL, 0);
}

// `method` must be a compile-time constant, and `word` is text_first_word(start).
DEVICE bool http_method_starts(struct text method, struct text start, u64 word) {
    u64 mask = start.length < sizeof word ? (1ULL << 8 * start.length) - 1 : ~0ULL;
    return (text_first_word(method) & mask) == word && start.length <= method.length &&
           (method.length <= sizeof word || text_starts_with(method, start));
}

// Whether a registered method starts with these bytes, which may include the space after it.
DEVICE_CALL bool http_starts_usual_method(struct text start) {
    u64 word = text_first_word(start);
#define STARTS(method) http_method_starts(TEXT(method " "), start, word)
    return STARTS("GET") || STARTS("POST") || STARTS("HEAD") || STARTS("PUT") || STARTS("DELETE") ||
           STARTS("OPTIONS") || STARTS("PATCH") || STARTS("TRACE") || STARTS("CONNECT") ||
           STARTS("PROPFIND") || STARTS("PROPPATCH") || STARTS("MKCOL") || STARTS("REPORT");
#undef STARTS
}

// A line that lacks a version is a request only with a registered method and a fitting target.
// Otherwise any payload that starts with a word and a blank would be one.
DEVICE_CALL u32 http_likeness_without_version(struct text method, struct text target) {
    bool usual = http_starts_usual_method(text_of(method.bytes, method.length + 1));
    u32 scheme_bytes = min_u32(target.length, 4);
    bool path = target.length && target.bytes[0] == '/';
    bool absolute = text_equal_nocase(text_before(target, scheme_bytes),
                                      text_before(TEXT("http"), scheme_bytes));
    bool authority = text_is_keyword(method, TEXT("connect")) &&
                     text_find(target, ':') < target.length && target.bytes[0] != '{';
    if (usual && (path || authority || (absolute && scheme_bytes == 4)))
        return LIKE_SURELY;
    bool may_fit = absolute || target.bytes[0] == '*' || text_is_keyword(method, TEXT("connect"));
    return path || (usual && may_fit) ? LIKE_START : LIKE_BARELY;
}

// Cuts a final "HTTP/x.y" off the line, if there is one.
DEVICE bool http_cut_version(struct text *line) {
    u32 start = line->length;
    ROLLED
    while (start && !byte_is_blank(line->bytes[start - 1]))
        start--;
    struct text word = text_from(*line, start);
    if (!start || word.length < 6 || !text_is_keyword(text_before(word, 5), TEXT("http/")))
        return false;
    *line = text_trim(text_before(*line, start));
    return true;
}

// Returns false unless the text is a number of up to 64 bits.
DEVICE bool http_read_number(struct text text, u64 *number) {
    bool sound = text.length;
    *number = 0;
    ROLLED
    for (u32 i = 0; i < text.length; i++) {
        u32 digit = text.bytes[i] & 0xf;
        sound &=
            byte_is_digit(text.bytes[i]) && *number <= ~0ULL / 10 && *number * 10 + digit >= digit;
        *number = *number * 10 + digit;
    }
    return sound;
}

// A proxy that joins repeated lines leaves a list of equal lengths (RFC 9110 section 8.6).
DEVICE_CALL void http_read_content_length(struct http_head *head, struct text value,
                                          bool repeated) {
    ROLLED
    for (bool more = true; more; repeated = true) {
        u32 comma = text_find(value, ',');
        u64 length;
        head->ambiguous |= !http_read_number(text_trim(text_before(value, comma)), &length) ||
                           (repeated && length != head->body_length);
        head->body_length = length;
        more = comma < value.length;
        value = text_from(value, comma + more);
    }
    head->body_optional |= head->body_length >> 63; // a server may read it as negative
}

// RFC 9112 section 6.3: the last coding must be chunked, and nothing else may give the length.
DEVICE void http_read_codings(struct http_head *head, struct text value) {
    head->ambiguous |= head->chunked;
    head->chunked = text_is_keyword(text_trim(text_after_last(value, ',')), TEXT("chunked"));
    head->ambiguous |= !head->chunked;
}

DEVICE void http_read_host(struct http_head *head, struct text value) {
    if (!head->host.bytes) {
        head->host = value;
    } else if (!text_equal_nocase(head->host, value)) {
        head->other_host = value;
        head->host_unclear = true;
    }
}

// RFC 9112 sections 5.1 and 5.2: a folded line, or a blank before the colon. Servers join such a
// line to the one before, or take it as a header, or skip it, or refuse the request.
DEVICE bool http_line_is_odd(struct text name, struct text value) {
    return name.length && (byte_is_blank(name.bytes[0]) ||
                           (value.bytes && byte_is_blank(name.bytes[name.length - 1])));
}

// Records that an odd line may change the value of the header `name`.
DEVICE_CALL void http_doubt_field(struct http_head *head, struct text name) {
    name = text_trim(name);
    head->has_odd_lines = true;
    head->host_unclear |= text_equal_nocase(name, TEXT("host"));
    head->body_optional |= text_equal_nocase(name, TEXT("expect"));
    head->opens_tunnel |= text_equal_nocase(name, TEXT("upgrade"));
    head->ambiguous |= text_equal_nocase(name, TEXT("content-length")) ||
                       text_equal_nocase(name, TEXT("transfer-encoding"));
}

// Returns whether the empty line was reached.
DEVICE bool http_read_fields(struct http_head *head, struct text *rest) {
    bool has_length = false;
    struct text line;
    struct text previous = text_before(*rest, 0);
    ROLLED
    while (http_take_line(rest, &line)) {
        if (!line.length)
            return true;
        head->fields.length = rest->bytes - head->fields.bytes;
        struct text name;
        struct text value;
        http_split_field(line, &name, &value);
        bool folded = byte_is_blank(line.bytes[0]);
        if (folded) {
            http_doubt_field(head, previous);
            head->ambiguous |= !text_skip_blanks(line).length; // it may pass for an empty line
        } else {
            previous = name;
        }
        if (!value.bytes)
            continue;
        if (http_line_is_odd(name, value)) {
            http_doubt_field(head, name);
        } else if (text_is_keyword(name, TEXT("host"))) {
            http_read_host(head, text_trim(value));
        } else if (text_is_keyword(name, TEXT("content-length"))) {
            http_read_content_length(head, value, has_length);
            has_length = true;
        } else if (text_is_keyword(name, TEXT("transfer-encoding"))) {
            http_read_codings(head, value);
        } else if (text_is_keyword(name, TEXT("upgrade"))) {
            head->opens_tunnel = true;
        } else if (text_is_keyword(name, TEXT("expect"))) {
            head->body_optional = true; // RFC 9110 section 10.1.1
        }
        head->ambiguous |= has_length && head->chunked;
    }
    return false;
}

// Whether an odd line among these header lines may add a header of that name, or change its value.
DEVICE_CALL bool http_field_is_unclear(struct text rest, struct text wanted) {
    struct text line;
    bool in_wanted = false;
    while (http_take_line(&rest, &line)) {
        struct text name;
        struct text value;
        http_split_field(line, &name, &value);
        bool folded = byte_is_blank(line.bytes[0]);
        bool named = value.bytes && text_equal_nocase(text_trim(name), wanted);
        if ((folded && in_wanted) || (named && http_line_is_odd(name, value)))
            return true;
        in_wanted = named;
    }
    return false;
}

// The length of the token at the start, counted up to one more than a method may have.
DEVICE u32 http_method_bytes(struct text bytes) {
    u32 count = 0;
    ROLLED
    while (count < min_u32(bytes.length, HTTP_MAX_METHOD_BYTES + 1) &&
           byte_is_token(bytes.bytes[count]))
        count++;
    return count;
}

// Returns an enum likeness. For LIKE_SURELY, it fills `head` as far as the bytes go.
DEVICE u32 http_read(struct text bytes, struct http_head *head) {
    struct text method = text_before(bytes, http_method_bytes(bytes));
    if (method.length > HTTP_MAX_METHOD_BYTES)
        return LIKE_NOT;
    if (method.length == bytes.length)
        return http_starts_usual_method(method) ? LIKE_START : LIKE_BARELY;
    if (!method.length || !byte_is_blank(bytes.bytes[method.length]))
        return LIKE_NOT;

    struct text rest = text_from(bytes, method.length);
    struct text line = rest;
    bool whole_line = http_take_line(&rest, &line);
    line = text_skip_blanks(line);
    struct text target = text_trim(line);
    bool has_version = whole_line && http_cut_version(&target);
    u32 likeness = has_version ? (u32)LIKE_SURELY : http_likeness_without_version(method, target);
    if (likeness != LIKE_SURELY)
        return whole_line ? (u32)LIKE_NOT : likeness;
    if (text_is_keyword(method, TEXT("pri")) && text_is_keyword(target, TEXT("*")))
        return LIKE_NOT; // HTTP/2's preface

    bytes_clear_words(head, sizeof *head);
    head->method = method;
    head->target = target;
    head->fields.bytes = rest.bytes;
    head->has_version = has_version;
    head->opens_tunnel = text_is_keyword(method, TEXT("connect"));
    if (!whole_line) {
        u32 end = text_find(line, ' ');
        head->target = end < line.length ? text_before(line, end) : text_of(NULL, 0);
    } else if (!has_version || http_read_fields(head, &rest)) { // HTTP/0.9 has no header lines
        head->length = rest.bytes - bytes.bytes;
    }
    // HTTP/1.0 has no chunks, and some servers then ignore the header.
    head->body_optional |= head->chunked && line.bytes[text_trim(line).length - 1] == '0';
    return LIKE_SURELY;
}

// For a line that ends at that line feed, and is not the first.
DEVICE bool http_line_is_empty(struct text head, u32 line_feed) {
    return line_feed < 2 || head.bytes[line_feed - 1 - (head.bytes[line_feed - 1] == '\r')] == '\n';
}

// Whether the bytes from `from` on end the request line or, once that is whole, an empty line.
DEVICE bool http_may_be_whole(struct text head, u32 from, bool first_line_whole) {
    ROLLED
    for (u32 at = from; (at += text_find(text_from(head, at), '\n')) < head.length; at++)
        if (!first_line_whole || http_line_is_empty(head, at))
            return true;
    return false;
}
