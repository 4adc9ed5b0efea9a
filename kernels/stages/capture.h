// Copies the frame, as it is at this stage, to the capture tap. The packet continues.
#pragma once

#include "kernels/net/match.h"
#include "kernels/rules/stage.h"

struct capture_options {
    u32 match;
    u32 file; // its index among the spec's capture files, which a reload cannot change
    u32 snap_length;
};

DEVICE_CALL void capture_copy(const struct stage_context *context,
                              const struct capture_options *options, const struct packet *packet,
                              struct tile tile) {
    struct tap_ring *tap = &context->taps->rings[TAP_CAPTURE];
    struct tap_head head =
        tap_head_of(tap, packet, context->program->generation, options->file, options->snap_length);
    u32 at = TAP_NO_ROOM;
    if (tile_is_leader(tile) &&
        match_holds(context->program, options->match, packet->data, &packet->headers))
        at = tap_reserve(tap, head.vectors, 1);
    at = tile_min(tile, at);
    if (at != TAP_NO_ROOM)
        tap_put_head_and_frame(tap, at, &head, packet, tile);
}

DEVICE void capture_run(const struct stage_call *call) {
    if (call->stage->enforce && tap_is_live(call->context->taps, TAP_CAPTURE))
        capture_copy(call->context, STAGE_OPTIONS(call, struct capture_options), call->packet,
                     call->tile);
}
