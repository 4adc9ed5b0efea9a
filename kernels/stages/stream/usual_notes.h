// The notes for a usual message that no thread has parsed with message_read.
#pragma once

#include "kernels/proto/usual.h"
#include "kernels/stages/stream/reader.h"

// `text` is the whole message, and `host` the part of it that names the host, as it was sent.
DEVICE_CALL void usual_add_notes(struct stage_call call, struct text text, struct text host) {
    if (message_kind_of(text) == MESSAGE_TLS) {
        struct text fields[NOTE_FIELDS] = {host};
        note_add(&call.context->notes, call.packet, NOTE_SERVER_NAME, fields);
        return;
    }
    struct message message = {.kind = MESSAGE_HTTP,
                              .http = http_usual_head(text, text_find(text, '\n'))};
    message.http.host = host;
    message_add_notes(&call, &message);
}

// Counts the message for the filters of its kind, and notes it if a tap wants that.
DEVICE void usual_report(const struct stage_call *call, u32 kind, struct text text,
                         struct text host) {
    u32 bits = pipeline_of(call)->stream_filters[kind];
    filters_count_seen(call, bits);
    if (bits && call->packet->watched & WATCH_NOTES)
        usual_add_notes(*call, text, host);
}
