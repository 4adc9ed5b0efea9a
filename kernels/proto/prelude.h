// What a client may send ahead of a request or a ClientHello: a PROXY header, a SOCKS handshake,
// the commands that lead to STARTTLS, or HTTP/2's preface. Rules see none of it.
#pragma once

#include "kernels/proto/http_head.h"

enum prelude_kind {
    PRELUDE_NONE,
    PRELUDE_PROXY,
    PRELUDE_HTTP2,
    // These are "other" protocols to `on_other`.
    PRELUDE_SOCKS_GREETING,
    PRELUDE_NEGOTIATION,
};

struct prelude {
    u32 kind;
    u32 length; // 0 while more bytes are needed to tell; it may exceed the bytes that are there
};

DEVICE struct prelude prelude_of(u32 kind, u32 length) {
    return (struct prelude){.kind = kind, .length = length};
}

// Whether the two are equal as far as both go.
DEVICE_CALL bool texts_agree(struct text a, struct text b) {
    ROLLED
    for (u32 i = 0; i < a.length && i < b.length; i++)
        if (a.bytes[i] != b.bytes[i])
            return false;
    return true;
}

// The position after a field of a length byte and so many bytes, or 0 if that byte is missing.
DEVICE u32 prelude_after_sized(struct text text, u32 at) {
    return at < text.length ? at + 1 + text.bytes[at] : 0;
}

// The position after the next such byte, or 0.
DEVICE u32 prelude_after(struct text text, u32 at, u8 byte) {
    u32 end = at < text.length ? at + text_find(text_from(text, at), byte) : at;
    return end < text.length ? end + 1 : 0;
}

// A request of SOCKS 4, which in 4a has a name after the user's if its address is 0.0.0.x.
DEVICE u32 socks4_bytes(struct text text) {
    u32 end = prelude_after(text, 8, 0);
    bool has_name = end && !(text.bytes[4] | text.bytes[5] | text.bytes[6]) && text.bytes[7];
    return has_name ? prelude_after(text, end, 0) : end;
}

// After the greeting come a user and a password (RFC 1929), and the request (RFC 1928 section 4).
DEVICE struct prelude socks5_read(struct text text) {
    enum { IPV4 = 1, NAME = 3, PORT_BYTES = 2 };
    if (text.bytes[0] == 1) {
        u32 password = prelude_after_sized(text, 1);
        return prelude_of(PRELUDE_SOCKS_GREETING,
                          password ? prelude_after_sized(text, password) : 0);
    }
    if (text.length < 5)
        return prelude_of(PRELUDE_NEGOTIATION, 0);
    u32 type = text.bytes[3];
    u32 end = type == NAME ? prelude_after_sized(text, 4) : type == IPV4 ? 8 : 20;
    return prelude_of(PRELUDE_NEGOTIATION, end + PORT_BYTES);
}

// Of SMTP, LMTP, POP3, IMAP, NNTP, FTP and ManageSieve.
DEVICE_CALL bool word_leads_to_starttls(struct text word) {
    struct text words = TEXT("ehlo helo lhlo noop rset starttls stls capa capability capabilities "
                             "id auth feat syst host ");
    ROLLED
    for (u32 blank; words.length; words = text_from(words, blank + 1)) {
        blank = text_find(words, ' ');
        if (text_equal_nocase(text_before(words, blank), word))
            return true;
    }
    return false;
}

// A stream waits for the next word only after one that could be an HTTP method.
DEVICE_CALL bool word_may_be_tag(struct text word) {
    u32 count = http_method_bytes(word);
    return count && count == word.length && count <= HTTP_MAX_METHOD_BYTES;
}

// The command is the first word or, after IMAP's tag, the second.
DEVICE struct prelude prelude_read_command(struct text text) {
    struct text rest = text;
    struct text line = text_before(text, text.length - (text.bytes[text.length - 1] == '\r'));
    bool whole = http_take_line(&rest, &line);
    ROLLED
    for (u32 i = 0; i < 2; i++) {
        u32 blank = text_find(line, ' ');
        if (word_leads_to_starttls(text_before(line, blank)))
            return prelude_of(PRELUDE_NEGOTIATION, whole ? text.length - rest.length : 0);
        if (!word_may_be_tag(text_before(line, blank)))
            break;
        line = text_from(line, min_u32(blank + 1, line.length));
    }
    return prelude_of(PRELUDE_NONE, 0);
}

DEVICE struct prelude prelude_read_any(struct text text, bool after_greeting) {
    struct text preface = TEXT("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
    if (texts_agree(text, preface))
        return prelude_of(PRELUDE_HTTP2, text.length < preface.length ? 0 : preface.length);
    if (texts_agree(text, TEXT("PROXY ")))
        return prelude_of(PRELUDE_PROXY, prelude_after(text, 0, '\n'));
    if (texts_agree(text, TEXT("\0\r\nQUIT\n"))) // version 2, after its two empty lines
        return prelude_of(PRELUDE_PROXY,
                          text.length < 12 ? 0 : 12 + (text.bytes[10] << 8 | text.bytes[11]));
    if (after_greeting && (text.bytes[0] == 1 || text.bytes[0] == 5))
        return socks5_read(text);
    if (text.bytes[0] == 5)
        return prelude_of(PRELUDE_SOCKS_GREETING, prelude_after_sized(text, 1));
    if (texts_agree(text, TEXT("\4\1")))
        return prelude_of(PRELUDE_NEGOTIATION, socks4_bytes(text));
    if (texts_agree(text, TEXT("\0\0\0\x08\x04\xd2\x16"))) // PostgreSQL asks for TLS or GSSAPI
        return prelude_of(PRELUDE_NEGOTIATION, text.length < 8 ? 0 : 8);
    if (texts_agree(text, TEXT("\x20\0\0\1"))) // MySQL's SSLRequest
        return prelude_of(PRELUDE_NEGOTIATION, text.length < 4 ? 0 : 36);
    return prelude_read_command(text);
}

// The text must not be empty, nor start with an empty line.
DEVICE_CALL struct prelude prelude_read(struct text text, bool after_greeting) {
    enum { MOST_BYTES = 1024 };
    text.length = min_u32(text.length, MOST_BYTES);
    struct prelude prelude = prelude_read_any(text, after_greeting);
    return prelude.length || text.length < MOST_BYTES ? prelude : prelude_of(PRELUDE_NONE, 0);
}
