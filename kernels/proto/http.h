// HTTP/1 request heads, as a protocol module; see protocol.h.
#pragma once

#include "kernels/proto/http_chunks.h"
#include "kernels/proto/http_head.h"
#include "kernels/proto/protocol.h"
#include "kernels/search/name_set.h"

enum { HTTP_IS_LAST = false };

DEVICE bool http_starts_with(u8 byte) {
    (void)byte;
    return true;
}

// A server ignores empty lines before a request (RFC 9112 section 2.2).
DEVICE u32 http_lead_bytes(struct text text) {
    u32 count = 0;
    ROLLED
    while (count < text.length && (text.bytes[count] == '\r' || text.bytes[count] == '\n'))
        count++;
    return count;
}

DEVICE struct extent http_extent(const struct http_head *head, struct text text, bool certain) {
    struct extent extent = {.length = certain ? head->length : 0};
    if (!extent.length)
        extent.wanted = text_find(text, '\n') < text.length;
    if (!certain)
        return extent;
    extent.ambiguous = head->ambiguous;
    extent.unfinished =
        extent.length && !head->has_version && !http_lead_bytes(text_from(text, head->length));
    extent.framing = (struct framing){.body_length = head->body_length,
                                      .chunked = head->chunked,
                                      .body_optional = head->body_optional,
                                      .opens_tunnel = head->opens_tunnel};
    return extent;
}

// The caller must still normalise the path.
DEVICE struct fields http_fields(const struct http_head *head) {
    struct fields fields = {.method = head->method,
                            .host = head->host,
                            .other_host = head->other_host,
                            .headers = head->fields,
                            .complete = head->length != 0,
                            .host_unclear = head->host_unclear,
                            .has_odd_lines = head->has_odd_lines};
    if (head->target.bytes) {
        struct http_target target = http_split_target(head->method, head->target);
        if (target.authority.bytes) // RFC 9112 section 3.2.2: it overrides the header
            fields.host = target.authority;
        fields.path = target.path;
    }
    if (fields.host.bytes)
        fields.host = name_of_host(fields.host);
    return fields;
}

DEVICE enum note_kind http_note(const struct http_head *head, struct text *fields) {
    fields[0] = head->method;
    fields[1] = head->host;
    fields[2] = head->target;
    return head->target.bytes ? NOTE_HTTP_REQUEST : NOTE_NONE;
}
