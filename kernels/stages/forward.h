// Chooses the egress port, and rewrites the Ethernet addresses if asked to.
#pragma once

#include "kernels/net/ethernet.h"
#include "kernels/stages/conntrack.h"

// All that the pipeline's stage of that number does, where it has `plain_egress`.
DEVICE void forward_plainly(struct packet *packet, u32 number, u32 port) {
    packet->outcome = (struct outcome){.verdict = VERDICT_FORWARD, .stage = (u8)number};
    packet->egress = port;
}

DEVICE void forward_run(const struct stage_call *call) {
    if (!tile_is_leader(call->tile))
        return;
    const struct forward_options *options = STAGE_OPTIONS(call, struct forward_options);
    struct packet *packet = call->packet;
    bool rewrites = forward_rewrites(options) && packet_is_ethernet(packet);

    // A group address may never be a source (IEEE 802.3 clause 3.2.3).
    if (rewrites && options->swap_mac && packet->data[0] & 1) {
        stage_drop(call, REASON_GROUP_ADDRESS);
        return;
    }
    stage_decide_by_rule(call, VERDICT_FORWARD, REASON_NONE, 0, true);
    if (!call->stage->enforce)
        return;
    packet->egress = options->port;
    if (call->context->program->connection_counters && packet->headers.flags & HAS_ADDRESSES)
        conntrack_take(call->context, call->packet, true);
    if (rewrites)
        forward_rewrite(options, packet);
}
