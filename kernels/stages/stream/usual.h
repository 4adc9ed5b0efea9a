// The fast paths of the stream filters, for a segment that starts, continues or ends a usual
// message. They leave the flow as stream_inspect would, but with its buffer locked.
#pragma once

#include "kernels/proto/usual.h"
#include "kernels/stages/stream/follow.h"

enum usual_step {
    USUAL_NOT,       // the segment is for stream_inspect
    USUAL_DONE,      // nothing is left to parse
    USUAL_PREPARSED, // likewise, but the filters have yet to count the message that a reader judged
    USUAL_MAY_END,   // it may end a message; see processor/message.h
};

// Whether the segment is the next of a message, if its bytes are those of one.
DEVICE bool segment_is_of_message(const struct flow *flow, const struct packet *packet,
                                  struct segment segment) {
    const struct stream *stream = &flow->stream;
    u32 length = stream->pending + segment.text.length;
    u32 extent = (stream->pending ? flow->reasm.extent : 0) + segment.text.length;
    bool is_unusual = (stream->mode != STREAM_MESSAGES) | (stream->kind > MESSAGE_TLS) |
                      stream->http2 | stream->tunnel | (stream->fork_count != 0) |
                      (stream->wanted == WANTS_ANY_BYTE) | (packet->headers.dst_port == DNS_PORT) |
                      (length < HTTP_START_BYTES) | (extent > SMALL_BUFFER_BYTES);
    return !is_unusual & segment_is_next(flow, packet, segment);
}

// A guess, for a segment with that enum code_path.
DEVICE bool segment_may_end_usual_message(const struct flow *flow, struct segment segment,
                                          u32 path) {
    const struct stream *stream = &flow->stream;
    if (!stream->pending)
        return usual_kind_within(segment.text);
    if (path == CODE_PATH_HELLO)
        return stream->pending + segment.text.length >= stream->wanted;
    return path == CODE_PATH_HEAD_ENDS ||
           (path == CODE_PATH_FIRST_LINE && segment.text.length >= HTTP_LEAST_USUAL_BYTES);
}

// The message so far, once the segment has been written to the end of the flow's buffer.
DEVICE struct text stream_joined_text(const struct pool_user *user, const struct flow *flow,
                                      struct text segment) {
    return text_of(buffer_data(user, flow->reasm.ref) + (flow->stream.next - flow->reasm.base),
                   flow->stream.pending + segment.length);
}

// Steps over a whole message that a segment has ended, and over its body.
DEVICE void stream_pass_usual(struct flow *flow, u32 kind, u32 length, u32 body_length,
                              u32 segment_end) {
    struct stream *stream = &flow->stream;
    struct framing framing = {.body_length = body_length};
    bool is_last = message_is_last(kind);
    stream_pass_bytes(stream, length, is_last ? (u32)FRAMING_OF_LAST : framing_digest(&framing));
    skip_body(&stream->next, &stream->steps_left, body_length);
    stream->kind = kind;
    stream->mode = is_last ? STREAM_OPAQUE : STREAM_MESSAGES;
    stream->exempt &= is_last;
    stream->in_body = seq_before(segment_end, stream->next);
    flow->logs = false;
}

// What the stream is to note of a message, if the step is USUAL_DONE: then it is not whole yet.
struct message_start {
    u32 step;
    u32 kind, wanted;
};

DEVICE bool stream_has_request_line(const struct stream *stream) {
    return (stream->pending != 0) & (stream->wanted == 1) & (stream->kind == MESSAGE_HTTP);
}

// Looks for the ends of lines in a head that has a whole first line, or starts usually.
DEVICE struct message_start stream_scan_head(const struct pipeline *pipeline,
                                             const struct stream *stream, struct text head) {
    bool has_line = stream->pending && stream->wanted;
    bool is_usual = (stream->kind <= MESSAGE_HTTP) & (stream->wanted <= 1) &
                    (head.length <= pipeline->usual_bytes[MESSAGE_HTTP]);
    if (!is_usual || !(stream_has_request_line(stream) || http_usual_method_bytes(head)))
        return (struct message_start){.step = USUAL_NOT};
    if (!stream->pending && head.length >= HTTP_LEAST_USUAL_BYTES)
        return (struct message_start){.step = USUAL_MAY_END};
    u32 at = has_line || stream->pending >= REPARSED_BYTES ? stream->pending : 0;
    ROLLED
    for (; (at += text_find(text_from(head, at), '\n')) < head.length; at++, has_line = true) {
        if (!has_line && !http_has_usual_version(head, at))
            return (struct message_start){.step = USUAL_NOT};
        if (has_line && http_line_is_empty(head, at))
            return (struct message_start){.step = USUAL_MAY_END};
    }
    return (struct message_start){.step = USUAL_DONE, .kind = MESSAGE_HTTP, .wanted = has_line};
}

DEVICE struct message_start stream_scan_hello(const struct pipeline *pipeline,
                                              const struct stream *stream, struct text hello) {
    u32 bytes = tls_usual_bytes(hello);
    if (!bytes || hello.length > pipeline->usual_bytes[MESSAGE_TLS])
        return (struct message_start){.step = USUAL_NOT};
    if (hello.length < TLS_CERTAIN_BYTES)
        return (struct message_start){.step = USUAL_DONE, .kind = stream->kind};
    return (struct message_start){.step = hello.length >= bytes ? USUAL_MAY_END : USUAL_DONE,
                                  .kind = MESSAGE_TLS,
                                  .wanted = bytes};
}

// Buffers a segment of a message that is not whole yet. If it is not the first, the flow's buffer
// must be locked.
DEVICE u32 stream_buffer_usual(const struct flow_table *table, const struct pipeline *pipeline,
                               const struct pool_user *user, struct flow *flow,
                               struct segment segment) {
    struct stream *stream = &flow->stream;
    bool is_first = !stream->pending;
    struct text text = segment.text;
    if (!is_first) {
        reasm_write_at_end(user, &flow->reasm, text);
        text = stream_joined_text(user, flow, text);
    }
    struct message_start start = !stream_has_request_line(stream) && text.bytes[0] == TLS_HANDSHAKE
                                     ? stream_scan_hello(pipeline, stream, text)
                                     : stream_scan_head(pipeline, stream, text);
    if (start.step != USUAL_DONE)
        return start.step;
    if (segment_is_guarded(flow, segment) ||
        (is_first && !reasm_start(user, &flow->reasm, stream->next, segment.text)))
        return USUAL_NOT;
    reasm_extend(user, &flow->reasm, segment.text.length);
    stream->wanted = start.wanted;
    stream->pending = text.length;
    stream->kind = start.kind;
    if (table->mirror.entries)
        mirror_log_record(&table->mirror, flow, segment, mirror_continue_log(flow, is_first));
    return USUAL_DONE;
}

// How the fast path takes a segment.
struct usual_way {
    bool is_prepared; // a reader has searched or parsed it
    bool for_warp;    // it only prepares for process_message
};

// For a segment that the stream has work for. After USUAL_NOT or USUAL_MAY_END, the flow has
// changed only in that its buffer may now be locked.
DEVICE u32 stream_take_usual(const struct flow_table *table, const struct pipeline *pipeline,
                             struct flow *flow, const struct packet *packet,
                             const struct flow_task *task, struct usual_way way) {
    struct segment segment = packet_segment(packet);
    struct pool_user user = pool_user_of(table, task);
    if (!segment_is_of_message(flow, packet, segment) ||
        (flow->stream.pending && !reasm_lock_run(&user, &flow->reasm, flow->stream.next)))
        return USUAL_NOT;
    if (way.for_warp)
        return USUAL_MAY_END;
    if (!way.is_prepared || flow->stream.pending || !task->head_bytes)
        return stream_buffer_usual(table, pipeline, &user, flow, segment);
    u32 kind = message_kind_of(segment.text);
    if (segment_is_guarded(flow, segment) | (task->head_bytes > pipeline->usual_bytes[kind]))
        return USUAL_NOT;
    stream_pass_usual(flow, kind, task->head_bytes, task->body_bytes, segment_end(segment));
    return USUAL_PREPARSED;
}
