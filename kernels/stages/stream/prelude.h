// Finds the messages of a stream that does not start with one; see proto/prelude.h.
#pragma once

#include "kernels/proto/prelude.h"
#include "kernels/stages/stream/http2.h"

// In `last_framing`, and in `body.state`, which is otherwise of no use between messages.
enum { FRAMING_OF_PRELUDE = 0x7fffffff, AFTER_SOCKS_GREETING = 5 };

enum prelude_step { PRELUDE_STEP_NONE, PRELUDE_STEP_WAIT, PRELUDE_STEP_PASSED };

DEVICE bool stream_allows_prelude(const struct stream_reader *reader, u32 kind) {
    const struct stream *stream = reader->stream;
    if (kind == PRELUDE_HTTP2)
        return reader->pipeline->stream_filters[MESSAGE_HTTP];
    return kind && (!stream->kind || stream->tunnel) && !stream->fork_count;
}

// For bytes at `next` that are no message.
DEVICE_CALL enum prelude_step stream_read_prelude(struct stream_reader *reader, struct text text) {
    struct stream *stream = reader->stream;
    struct prelude prelude = prelude_read(text, stream->body.state == AFTER_SOCKS_GREETING);
    if (reader->peeking || !stream_allows_prelude(reader, prelude.kind))
        return PRELUDE_STEP_NONE;
    if (stage_speculates(&reader->call)) {
        reader->call.speculation->failed = true;
        return PRELUDE_STEP_WAIT;
    }
    if (prelude.kind > PRELUDE_HTTP2)
        reader_other(reader, MESSAGE_UNKNOWN);
    stream->pending = prelude.length ? 0 : text.length;
    stream->wanted = prelude.length ? 0 : (u32)WANTS_ANY_BYTE;
    if (!prelude.length)
        return PRELUDE_STEP_WAIT;
    stream->last_start = stream->next;
    stream->last_length = min_u32(prelude.length, text.length);
    stream->last_framing = FRAMING_OF_PRELUDE;
    stream->next += prelude.length;
    stream->body.state =
        prelude.kind == PRELUDE_SOCKS_GREETING ? (u32)AFTER_SOCKS_GREETING : (u32)BODY_START;
    stream->tunnel |= prelude.kind > PRELUDE_HTTP2;
    if (prelude.kind == PRELUDE_HTTP2)
        stream_enter_http2(reader);
    return PRELUDE_STEP_PASSED;
}

// Whether a segment of a stream that is being searched starts one of the few that only a
// connection's first bytes look like.
DEVICE_CALL bool text_opens_connection(const struct stream_reader *reader, struct text text) {
    text = text_from(text, http_lead_bytes(text));
    if (!text.length)
        return false;
    struct prelude prelude = prelude_read(text, false);
    return prelude.length && prelude.kind <= PRELUDE_HTTP2 &&
           stream_allows_prelude(reader, prelude.kind);
}

// Where a ClientHello starts, at the start of the text or after a ChangeCipherSpec there, or else
// the text's length. The bytes may end before they make that certain.
DEVICE_CALL u32 text_find_hello(struct text text) {
    struct text change = TEXT("\x14\x03\x03\0\1\1");
    u32 at = texts_agree(text, change) ? min_u32(change.length, text.length) : 0;
    struct text rest = text_from(text, at);
    bool starts =
        texts_agree(rest, TEXT("\x16\x03")) && rest.length && message_likeness(rest) >= LIKE_START;
    return starts ? at : text.length;
}

// Soon after an unknown protocol's first bytes, a client may start TLS. Soon after a ClientHello it
// may send a second one (RFC 8446 section 4.1.4). Either waits for the server, so it starts a
// segment.
DEVICE bool segment_may_resume_tls(const struct pipeline *pipeline, const struct flow *flow,
                                   struct segment segment) {
    enum { MOST_BYTES_BEFORE = 16384, CHANGE_CIPHER_SPEC = 20 };
    const struct stream *stream = &flow->stream;
    return stream->mode == STREAM_OPAQUE && segment.seq - stream->next < MOST_BYTES_BEFORE &&
           segment.text.length && (flow->opened || stream->kind) &&
           pipeline->stream_filters[MESSAGE_TLS] &&
           (segment.text.bytes[0] == TLS_HANDSHAKE || segment.text.bytes[0] == CHANGE_CIPHER_SPEC);
}

// If the bytes turn out to be no ClientHello, the stream is opaque again, as after a CONNECT.
DEVICE_CALL void stream_resume_tls(struct stream_reader *reader, struct segment segment) {
    struct stream *stream = reader->stream;
    reasm_forget(&reader->user, reader_reasm(reader));
    stream->mode = STREAM_MESSAGES;
    stream->next = segment.seq + text_find_hello(segment.text);
    stream->pending = stream->wanted = stream->last_length = 0;
    stream->tunnel = stream->exempt = true;
}
