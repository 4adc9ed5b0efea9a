// The fast paths of the stream filters, for the segment that continues or ends a usual request's
// head. They leave the flow as stream_inspect would, but with its buffer locked.
#pragma once

#include "kernels/proto/http_usual.h"
#include "kernels/stages/stream/follow.h"

enum usual_step {
    USUAL_NOT,     // the segment is for stream_inspect
    USUAL_DONE,    // nothing is left to parse
    USUAL_REQUEST, // it may end a head; see processor/request.h
};

// Whether the segment is the next of a head, if its bytes are those of one.
DEVICE bool segment_is_of_head(const struct pipeline *pipeline, const struct flow *flow,
                               const struct packet *packet, struct segment segment) {
    const struct stream *stream = &flow->stream;
    u32 length = stream->pending + segment.text.length;
    bool is_unusual = (stream->mode != STREAM_MESSAGES) | (stream->kind > MESSAGE_HTTP) |
                      stream->http2 | stream->tunnel | (stream->fork_count != 0) |
                      (stream->wanted > 1) | (packet->headers.dst_port == DNS_PORT) |
                      (length < HTTP_START_BYTES) | (length > pipeline->usual_head_bytes);
    return !is_unusual & segment_is_next(flow, packet, segment);
}

// A guess, for a segment with that enum code_path.
DEVICE bool segment_may_end_usual_head(const struct pipeline *pipeline, const struct flow *flow,
                                       const struct packet *packet, u32 path) {
    struct segment segment = packet_segment(packet);
    bool has_room = (path == CODE_PATH_HEAD_STARTS || path == CODE_PATH_FIRST_LINE) &&
                    segment.text.length >= HTTP_LEAST_USUAL_BYTES;
    return (has_room || path == CODE_PATH_HEAD_ENDS) && pipeline->usual_head_bytes &&
           !(packet->headers.flags & IS_VIEW) && flow->stream.mode == STREAM_MESSAGES &&
           segment.seq == stream_awaited(&flow->stream) &&
           (flow->stream.pending || http_usual_method_bytes(segment.text));
}

// The head so far, which ends with the segment. It is empty if the flow's buffer cannot give that.
// The flow changes only in that its buffer may now be locked.
DEVICE struct text stream_join_head(const struct pool_user *user, struct flow *flow,
                                    struct segment segment) {
    struct reasm_buffer *reasm = &flow->reasm;
    struct buffer_ref ref = reasm->ref;
    if (!flow->stream.pending)
        return segment.text;
    if (reasm->extent + segment.text.length > SMALL_BUFFER_BYTES || !buffer_lock(user, &ref))
        return text_before(segment.text, 0);
    reasm->ref = ref;
    reasm_write_at_end(user, reasm, segment.text);
    struct text run = reasm_run(user, reasm, flow->stream.next);
    return text_before(run,
                       run.length == flow->stream.pending ? run.length + segment.text.length : 0);
}

// Looks for the ends of lines in a head that has a whole first line, or starts usually. It returns
// USUAL_DONE, and sets `wanted`, if the head is not whole yet.
DEVICE u32 stream_scan_head(struct stream *stream, struct text head) {
    if (!stream->pending && head.length >= HTTP_LEAST_USUAL_BYTES)
        return USUAL_REQUEST;
    bool has_line = stream->pending && stream->wanted;
    u32 at = has_line || stream->pending >= REPARSED_BYTES ? stream->pending : 0;
    ROLLED
    for (; (at += text_find(text_from(head, at), '\n')) < head.length; at++, has_line = true) {
        if (!has_line && !http_has_usual_version(head, at))
            return USUAL_NOT;
        if (has_line && http_line_is_empty(head, at))
            return USUAL_REQUEST;
    }
    stream->wanted = has_line;
    return USUAL_DONE;
}

// For a segment that the stream has work for. Unless it returns USUAL_DONE, the flow changes only
// in that its buffer may now be locked.
DEVICE u32 stream_take_usual(const struct flow_table *table, const struct pipeline *pipeline,
                             struct flow *flow, const struct packet *packet,
                             const struct flow_task *task) {
    struct segment segment = packet_segment(packet);
    struct pool_user user = pool_user_of(table, task);
    struct stream *stream = &flow->stream;
    if (!segment_is_of_head(pipeline, flow, packet, segment))
        return USUAL_NOT;
    struct text head = stream_join_head(&user, flow, segment);
    bool has_line = stream->pending && stream->wanted && stream->kind == MESSAGE_HTTP;
    if (!head.length || !(has_line || http_usual_method_bytes(head)))
        return USUAL_NOT;
    struct stream scanned = *stream;
    u32 step = stream_scan_head(&scanned, head);
    if (step != USUAL_DONE)
        return step;
    if (segment_is_guarded(flow, segment))
        return USUAL_NOT;
    bool is_first = !stream->pending;
    if (is_first && !reasm_start(&user, &flow->reasm, stream->next, segment.text))
        return USUAL_NOT;
    reasm_extend(&user, &flow->reasm, segment.text.length);
    stream->wanted = scanned.wanted;
    stream->pending = head.length;
    stream->kind = MESSAGE_HTTP;
    if (table->mirror.entries)
        mirror_log_record(&table->mirror, flow, segment, mirror_continue_log(flow, is_first));
    return USUAL_DONE;
}
