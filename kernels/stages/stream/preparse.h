// Parsing and judging messages would be most of an owner's work, and its whole batch would wait for
// that. So a reader's warp reads each segment that looks like a whole, usual message, on the chance
// that it is one. If no rule matches it, the owner gets only its lengths.
#pragma once

#include "kernels/rules/together.h"
#include "kernels/stages/stream/usual_notes.h"

DEVICE bool text_starts_like_request(struct text text) {
    enum { START_BYTES = 8 };
    if (text.length <= START_BYTES || !byte_is_letter(text.bytes[0]) || text.bytes[0] > 'Z')
        return false;
    u32 blank = text_find(text_before(text, START_BYTES), ' ');
    return blank < START_BYTES && http_starts_usual_method(text_before(text, blank + 1));
}

#if WARP_LANES > 1

// A message that needs a rule to pass it would only be parsed twice.
DEVICE bool segment_is_for_preparsing(const struct program *program, const struct packet *packet,
                                      const struct flow_task *task) {
    if (!task->waits || !task->has_key || task->is_datagram)
        return false;
    struct text payload = packet_payload(packet);
    u32 kinds = program->pipelines[packet->pipeline].passing_kinds;
    return payload.length <= MOST_USUAL_BYTES && kinds >> usual_kind_within(payload) & 1;
}

// Every lane calls it.
DEVICE_CALL void stream_preparse(SHARED(const struct stage_context) context,
                                 SHARED(struct packet) packet, SHARED(struct flow_task) task) {
    struct stage_call call = {.context = context, .packet = packet, .tile = tile_of_width(1)};
    struct usual_message usual;
    struct text payload = packet_payload(&DEREF(packet));
    if (!usual_read(payload, &usual) || usual.length >> PREPARSED_BITS ||
        usual.sent_host.length > 0xff)
        return;
    ROLLED
    for (u32 bits = pipeline_of(&call)->stream_filters[usual.kind]; filters_next(&call, &bits);)
        if (!filter_ignores_together(call, &usual))
            return;
    if (lane_is_leader()) {
        task->head_bytes = usual.length;
        task->host_at = usual.sent_host.bytes ? usual.sent_host.bytes - payload.bytes : 0;
        task->host_bytes = usual.sent_host.length;
        task->body_bytes = usual.body_length;
    }
}

#endif

// Counts and notes the message, once the stream has turned out to start one there.
DEVICE void preparsed_report(const struct stage_call *call, u32 kind) {
    const struct flow_task *task = call->task;
    const u8 *bytes = call->packet->data + call->packet->headers.payload;
    usual_report(call, kind, text_of(bytes, task->head_bytes),
                 text_of(task->host_at ? bytes + task->host_at : NULL, task->host_bytes));
}

// Takes the place of message_read and reader_match, if the text starts with such a message.
DEVICE bool reader_take_preparsed(struct stream_reader *reader, struct text text) {
    if (WARP_LANES == 1)
        return false;
    const struct flow_task *task = reader->call.task;
    if (!task->head_bytes || text.length < task->head_bytes ||
        text.bytes != packet_payload(reader->call.packet).bytes || reader->peeking ||
        reader->stream->fork_count)
        return false;
    reader->message.kind = reader->stream->kind = message_kind_of(text);
    reader->message.extent =
        (struct extent){.length = task->head_bytes, .framing = {.body_length = task->body_bytes}};
    if (reader->pipeline->drops_other)
        reader_other(reader, reader->message.kind);
    reader->matched = true;
    preparsed_report(&reader->call, reader->message.kind);
    return true;
}
