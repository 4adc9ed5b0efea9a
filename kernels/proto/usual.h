// The protocols whose usual messages have a fast path, and the dispatch to them.
#pragma once

#include "kernels/proto/http_usual.h"
#include "kernels/proto/tls_usual.h"

enum { MOST_USUAL_BYTES = 0xffff };

// The kind of usual message that the text may hold whole, or MESSAGE_UNKNOWN.
DEVICE u32 usual_kind_within(struct text text) {
    if (text.length < HTTP_LEAST_USUAL_BYTES)
        return MESSAGE_UNKNOWN;
    if (text.bytes[0] == TLS_HANDSHAKE)
        return tls_usual_bytes(text) - 1 < text.length ? MESSAGE_TLS : MESSAGE_UNKNOWN;
    return http_usual_method_bytes(text) ? MESSAGE_HTTP : MESSAGE_UNKNOWN;
}

#if WARP_LANES > 1

// Cuts the port and a final dot off the host. Returns false if name_of_host would do more.
DEVICE bool usual_take_plain_name(struct text *host) {
    u32 end = host->length;
    bool is_odd = false;
    ROLLED
    for (u32 at = 0; at < host->length; at += WARP_LANES) {
        u32 i = at + lane_index();
        u8 byte = i < host->length ? host->bytes[i] : '-';
        end = warp_min(byte == ':' ? min_u32(i, end) : end);
        is_odd |= (byte == ':' && i != end) | (byte == '[') | !byte | byte_is_blank(byte);
    }
    host->length = end - (end && host->bytes[end - 1] == '.');
    return !warp_ballot(is_odd);
}

// Every lane of a warp calls it, for HTTP_START_BYTES to MOST_USUAL_BYTES. Returns false unless
// they start with a whole, usual message, after which nothing in them is left to parse.
DEVICE bool usual_read(struct text text, struct usual_message *usual) {
    bytes_prefetch_together(text.bytes, text.length);
    bool is_usual =
        text.bytes[0] == TLS_HANDSHAKE
            ? tls_read_usual(text, usual)
            : http_read_usual(text, usual) && usual->length + usual->body_length >= text.length;
    return is_usual && usual_take_plain_name(&usual->fields.host);
}

#endif
