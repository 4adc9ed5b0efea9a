// Tells DNS from the other protocols in a stream. A query may start with any bytes, so what goes to
// port 53 is DNS unless it is something else.
#pragma once

#include "kernels/proto/prelude.h"
#include "kernels/stages/stream/reader.h"

DEVICE bool reader_guards_dns(const struct stream_reader *reader) {
    return reader->call.packet->headers.dst_port == DNS_PORT &&
           reader->pipeline->stream_filters[MESSAGE_DNS];
}

enum { DNS_START_BYTES = DNS_LENGTH_BYTES + DNS_HEADER_BYTES };

// As a query, text would announce thousands of questions, which no server takes.
DEVICE bool dns_start_is_text(struct text text) {
    enum { QUESTION_COUNT_AT = DNS_LENGTH_BYTES + 4 };
    return text.length > QUESTION_COUNT_AT && text.bytes[QUESTION_COUNT_AT];
}

// An HTTP server skips empty lines, and a DNS server reads them as a length.
DEVICE bool dns_start_is_empty_line(struct text text) {
    return dns_start_is_text(text) && http_lead_bytes(text_before(text, 1));
}

DEVICE_CALL bool text_may_be_dns(struct text text) {
    if (text.length < DNS_START_BYTES)
        return !dns_start_is_text(text) || message_likeness(text) != LIKE_SURELY;
    // The first bytes alone decide, so that it does not matter how many have arrived.
    text = text_before(text, DNS_START_BYTES);
    u32 likeness = message_likeness(text);
    if (!dns_start_is_text(text))
        return likeness != LIKE_SURELY || message_kind_of(text) != MESSAGE_TLS;
    if (likeness != LIKE_NOT)
        return dns_start_is_empty_line(text) && likeness != LIKE_SURELY;
    u32 prelude = prelude_read(text_from(text, http_lead_bytes(text)), false).kind;
    return prelude != PRELUDE_PROXY && prelude != PRELUDE_HTTP2;
}

DEVICE bool stream_may_be_dns(const struct stream_reader *reader, struct text text) {
    u32 kind = reader->stream->kind;
    return reader_guards_dns(reader) && (kind == MESSAGE_DNS || (!kind && text_may_be_dns(text)));
}

// Whether a segment of a stream that is being searched starts with a usual query.
DEVICE bool text_starts_query(struct text text) {
    return text.length > DNS_LENGTH_BYTES && dns_starts_usually(text_from(text, DNS_LENGTH_BYTES));
}
