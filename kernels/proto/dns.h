// DNS queries over TCP (RFC 7766 section 8), as a protocol module; see protocol.h.
#pragma once

#include "kernels/proto/dns_message.h"
#include "kernels/proto/protocol.h"

enum { DNS_IS_LAST = false, DNS_LENGTH_BYTES = 2 };

struct dns_over_tcp {
    struct dns_query query;
    u32 wanted;
    bool has_question;
    bool ambiguous; // the question is malformed, or there are several (RFC 9619)
};

// A query may start with any byte, so it is known by its port; see stages/stream/dns.h.
DEVICE bool dns_starts_with(u8 byte) {
    (void)byte;
    return false;
}

DEVICE_CALL u32 dns_read(struct text text, struct dns_over_tcp *dns) {
    if (text.length < DNS_LENGTH_BYTES)
        return LIKE_START;
    dns->wanted = DNS_LENGTH_BYTES + dns_u16(text, 0);
    bool whole = text.length >= dns->wanted;
    text = text_from(text_before(text, min_u32(text.length, dns->wanted)), DNS_LENGTH_BYTES);
    if (text.length < DNS_HEADER_BYTES && !whole)
        return LIKE_START;
    // A server may skip a runt or a response, and read on. So these are messages too.
    bool is_query = dns_begin(text, &dns->query);
    dns->has_question = is_query && dns_next_question(&dns->query);
    dns->ambiguous = is_query && dns->query.left;
    return LIKE_SURELY;
}

DEVICE bool dns_may_be_whole(struct text text, u32 known, u32 wanted) {
    (void)known;
    return text.length >= wanted;
}

DEVICE struct extent dns_extent(const struct dns_over_tcp *dns, struct text text, bool certain) {
    if (!certain)
        return (struct extent){0};
    return (struct extent){.length = text.length >= dns->wanted ? dns->wanted : 0,
                           .wanted = dns->wanted,
                           .ambiguous = dns->ambiguous};
}

DEVICE struct fields dns_fields(const struct dns_over_tcp *dns) {
    struct fields fields = {.complete = dns->has_question};
    if (dns->has_question) {
        fields.host = dns_name(&dns->query);
        fields.type = dns->query.type;
    }
    return fields;
}

DEVICE enum note_kind dns_note(const struct dns_over_tcp *dns, struct text *fields) {
    if (!dns->has_question)
        return NOTE_NONE;
    fields[0] = dns_name(&dns->query);
    fields[1] = text_of(dns->query.message.bytes + dns->query.at - 4, 2);
    fields[2] = text_before(dns->query.message, 4);
    return NOTE_DNS_QUERY;
}
