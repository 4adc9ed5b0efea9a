// Recognises the usual ClientHello, in far fewer steps than tls_hello.h parses any: it fills one
// record, its lengths agree, and it has one name. Whatever these functions accept, tls_hello.h must
// read alike.
#pragma once

#include "kernels/net/access.h"
#include "kernels/proto/usual_message.h"

// So many bytes hold the lengths of the record and of the message, and two more the version.
enum { TLS_START_BYTES = 9, TLS_CERTAIN_BYTES = 11, TLS_SESSION_ID_AT = 43 };

// For a text that starts with TLS_HANDSHAKE: the length of that record, if it is to hold one whole
// ClientHello; or else 0.
DEVICE_CALL u32 tls_usual_bytes(struct text text) {
    enum { HANDSHAKE_HEADER_BYTES = 4, LEAST_BYTES = TLS_SESSION_ID_AT + 4 };
    if (text.length < TLS_START_BYTES)
        return 0;
    u32 record = frame_u16(text.bytes, 3);
    u32 version = text.length > TLS_START_BYTES ? text.bytes[TLS_START_BYTES] : 3;
    bool is_usual = (u32)(text.bytes[1] == 3) &
                    (frame_u16(text.bytes, 5) == TLS_CLIENT_HELLO << 8) &
                    (frame_u16(text.bytes, 7) + HANDSHAKE_HEADER_BYTES == record) & (version >= 3) &
                    (TLS_RECORD_HEADER_BYTES + record >= LEAST_BYTES);
    return is_usual ? TLS_RECORD_HEADER_BYTES + record : 0;
}

#if WARP_LANES > 1

// Where the extensions start, or 0 unless they end with the text.
DEVICE u32 tls_find_extensions(struct text hello) {
    u32 last = hello.length - 2;
    u32 at = TLS_SESSION_ID_AT + 1 + hello.bytes[TLS_SESSION_ID_AT];
    at += 2 + frame_u16(hello.bytes, min_u32(at, last)); // cipher suites
    at += 1 + hello.bytes[min_u32(at, last)];            // compression methods
    return at + 2 + frame_u16(hello.bytes, min_u32(at, last)) == hello.length ? at + 2 : 0;
}

// The ClientHello's one name, or an absent text.
DEVICE_CALL struct text tls_find_usual_name(struct text hello) {
    enum { EXTENSION_HEADER_BYTES = 4, BEFORE_NAME = 5 };
    struct text absent = text_of(NULL, 0);
    struct text names = absent;
    u32 lists = 0;
    u32 at = tls_find_extensions(hello);
    ROLLED
    for (u32 length; at && at + EXTENSION_HEADER_BYTES <= hello.length; at += length) {
        bool has_names = frame_u16(hello.bytes, at) == TLS_SERVER_NAME;
        length = frame_u16(hello.bytes, at + 2);
        at += EXTENSION_HEADER_BYTES;
        names = has_names ? text_of(hello.bytes + at, length) : names;
        lists += has_names;
    }
    if ((at != hello.length) | (lists != 1) |
        (names.length - BEFORE_NAME - 1 >= TLS_MAX_NAME_BYTES))
        return absent;
    struct text name = text_from(names, BEFORE_NAME);
    bool is_one_host_name = (frame_u16(names.bytes, 0) == names.length - 2) &
                            (names.bytes[2] == 0) & (frame_u16(names.bytes, 3) == name.length);
    return is_one_host_name ? name : absent;
}

// Returns false unless the text starts with a usual ClientHello. The host is left as it was sent.
DEVICE bool tls_read_usual(struct text text, struct usual_message *usual) {
    u32 length = tls_usual_bytes(text);
    if (!length || length > text.length)
        return false;
    struct text name = tls_find_usual_name(text_before(text, length));
    *usual = (struct usual_message){.kind = MESSAGE_TLS,
                                    .length = length,
                                    .fields = {.host = name, .complete = true},
                                    .sent_host = name};
    return name.bytes;
}

#endif
