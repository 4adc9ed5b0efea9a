// What a client's stream can start with, as far as the filters go: a request head or a ClientHello.
#pragma once

#include "kernels/proto/http_head.h"
#include "kernels/proto/tls_hello.h"

enum message_kind { MESSAGE_UNKNOWN, MESSAGE_HTTP, MESSAGE_TLS, MESSAGE_KIND_COUNT };

struct message {
    u32 likeness;
    u32 kind;
    u32 length; // 0 unless it is whole
    union {     // only if it surely is one
        struct http_head head;
        struct tls_hello hello;
    };
};

// The text must not be empty.
DEVICE u32 message_kind_of(struct text text) {
    return text.bytes[0] == TLS_HANDSHAKE || text.bytes[0] == TLS_ALERT ? MESSAGE_TLS
                                                                        : MESSAGE_HTTP;
}

// A server overlooks empty lines before a request (RFC 9112 section 2.2).
DEVICE u32 message_lead_bytes(struct text text) {
    u32 count = 0;
    ROLLED
    while (count < text.length && (text.bytes[count] == '\r' || text.bytes[count] == '\n'))
        count++;
    return count;
}

// The text must not be empty, nor start with lead bytes.
DEVICE_CALL void message_read(struct text text, struct message *message) {
    message->kind = message_kind_of(text);
    message->length = 0;
    if (message->kind == MESSAGE_TLS)
        message->likeness = tls_read_hello(text, &message->hello);
    else
        message->likeness = http_read_head(text, &message->head);
    if (message->likeness == LIKE_SURELY)
        message->length =
            message->kind == MESSAGE_TLS ? message->hello.length : message->head.length;
}

DEVICE_CALL u32 message_likeness(struct text text) {
    struct message message;
    text = text_from(text, message_lead_bytes(text));
    if (!text.length)
        return LIKE_BARELY;
    message_read(text, &message);
    return message.likeness;
}

DEVICE bool message_is_ambiguous(const struct message *message) {
    return message->kind == MESSAGE_TLS ? message->hello.ambiguous : message->head.ambiguous;
}

// Equal for two messages that the same bytes would follow.
DEVICE u32 message_framing(const struct message *message) {
    const struct http_head *head = &message->head;
    if (message->kind == MESSAGE_TLS)
        return ~0U;
    return (u32)head->body_length << 3 | head->body_optional << 2 | head->chunked << 1 |
           head->opens_tunnel;
}
