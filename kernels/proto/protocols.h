// The protocols that a client's stream may carry, and the dispatch to their modules.
#pragma once

#include "kernels/proto/dns.h"
#include "kernels/proto/http.h"
#include "kernels/proto/tls.h"

// X(constant, module, type of a parsed message). If several rows accept a message's first byte, the
// last wins. The saved state stores a row's number, so new rows go at the end.
#define PROTOCOLS(X) X(HTTP, http, http_head) X(TLS, tls, tls_hello) X(DNS, dns, dns_over_tcp)

#define X(constant, ...) MESSAGE_##constant,
enum message_kind { MESSAGE_UNKNOWN, PROTOCOLS(X) MESSAGE_KIND_COUNT };
#undef X

static_assert((u32)MESSAGE_KIND_COUNT <= (u32)MAX_MESSAGE_KINDS, "raise MAX_MESSAGE_KINDS");

struct message {
    u32 likeness;
    u32 kind;
    struct extent extent;
    union {
#define X(constant, name, type) struct type name;
        PROTOCOLS(X)
#undef X
    };
};

// The text must not be empty.
DEVICE u32 message_kind_of(struct text text) {
    u32 kind = MESSAGE_UNKNOWN;
#define X(constant, name, type) \
    kind = name##_starts_with(text.bytes[0]) ? (u32)MESSAGE_##constant : kind;
    PROTOCOLS(X)
#undef X
    return kind;
}

DEVICE bool message_is_last(u32 kind) {
#define X(constant, name, type) | (u32)constant##_IS_LAST << MESSAGE_##constant
    return (0 PROTOCOLS(X)) >> kind & 1;
#undef X
}

DEVICE bool message_may_be_whole(u32 kind, struct text text, u32 known, u32 wanted) {
#define X(constant, name, type)     \
    if (kind == MESSAGE_##constant) \
        return name##_may_be_whole(text, known, wanted);
    PROTOCOLS(X)
#undef X
    return true;
}

// The text must not be empty, nor start with an empty line.
DEVICE_CALL void message_read(struct text text, struct message *message) {
    u32 kind = message->kind = message_kind_of(text);
#define X(constant, name, type)                                                                  \
    if (kind == MESSAGE_##constant) {                                                            \
        message->likeness = name##_read(text, &message->name);                                   \
        message->extent = name##_extent(&message->name, text, message->likeness == LIKE_SURELY); \
        return;                                                                                  \
    }
    PROTOCOLS(X)
#undef X
    __builtin_unreachable(); // HTTP takes any first byte
}

DEVICE_CALL void message_read_dns(struct text text, struct message *message) {
    message->kind = MESSAGE_DNS;
    message->likeness = dns_read(text, &message->dns);
    message->extent = dns_extent(&message->dns, text, message->likeness == LIKE_SURELY);
}

DEVICE_CALL u32 message_likeness(struct text text) {
    struct message message;
    text = text_from(text, http_lead_bytes(text));
    if (!text.length)
        return LIKE_BARELY;
    message_read(text, &message);
    return message.likeness;
}

DEVICE struct fields message_fields(const struct message *message) {
#define X(constant, name, type)              \
    if (message->kind == MESSAGE_##constant) \
        return name##_fields(&message->name);
    PROTOCOLS(X)
#undef X
    __builtin_unreachable();
}

DEVICE enum note_kind message_note(const struct message *message, struct text *fields) {
#define X(constant, name, type)              \
    if (message->kind == MESSAGE_##constant) \
        return name##_note(&message->name, fields);
    PROTOCOLS(X)
#undef X
    return NOTE_NONE;
}

// A digest of how the stream continues after a message, to compare with a retransmission's.
DEVICE u32 framing_digest(const struct framing *framing) {
    return (u32)framing->body_length << 3 | framing->body_optional << 2 | framing->chunked << 1 |
           framing->opens_tunnel;
}

enum { FRAMING_OF_LAST = -1 };

DEVICE u32 message_framing(const struct message *message) {
    return message_is_last(message->kind) ? (u32)FRAMING_OF_LAST
                                          : framing_digest(&message->extent.framing);
}
