// http_filter and tls_filter. A stream can be read only once, so the first of them in a pipeline
// reads it, and all of them judge what it finds.
#pragma once

#include "kernels/streams/follow.h"

DEVICE void stream_filters_run(const struct stage_call *call) {
    const struct packet *packet = call->packet;
    const struct pipeline *pipeline = &call->context->program->pipelines[packet->pipeline];
    if (!call->turn || call->number != lowest_bit(pipeline->stream_filters[MESSAGE_UNKNOWN]) + 1)
        return;
    if (call->flow)
        stream_note_packet(&call->flow->stream, packet, call->context->program->generation);
    if (packet_is_tcp_fragment(packet) ||
        (packet_is_segment(packet) && stream_has_work(pipeline, call->flow, packet)))
        stream_inspect(*call);
}

DEVICE void http_filter_run(const struct stage_call *call) {
    stream_filters_run(call);
}

DEVICE void tls_filter_run(const struct stage_call *call) {
    stream_filters_run(call);
}
