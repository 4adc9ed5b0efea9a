// TLS ClientHellos, as a protocol module; see protocol.h.
#pragma once

#include "kernels/proto/protocol.h"
#include "kernels/proto/tls_hello.h"
#include "kernels/search/name_set.h"

enum { TLS_IS_LAST = true };

DEVICE bool tls_starts_with(u8 byte) {
    return byte == TLS_HANDSHAKE || byte == TLS_ALERT;
}

DEVICE bool tls_may_be_whole(struct text text, u32 known, u32 wanted) {
    (void)known;
    return text.length >= wanted;
}

DEVICE struct extent tls_extent(const struct tls_hello *hello, struct text text, bool certain) {
    (void)text;
    if (!certain)
        return (struct extent){0};
    return (struct extent){
        .length = hello->length, .wanted = hello->wanted, .ambiguous = hello->ambiguous};
}

DEVICE struct fields tls_fields(const struct tls_hello *hello) {
    struct fields fields = {.complete = hello->length != 0};
    if (hello->has_name)
        fields.host = name_of_host(text_of(hello->name, hello->name_length));
    return fields;
}

DEVICE enum note_kind tls_note(const struct tls_hello *hello, struct text *fields) {
    if (hello->has_name)
        fields[0] = text_of(hello->name, hello->name_length);
    return NOTE_SERVER_NAME;
}
