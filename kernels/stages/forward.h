// Chooses the egress port, and rewrites the Ethernet addresses if asked to.
#pragma once

#include "kernels/rules/stage.h"

enum { MAC_BYTES = 6 };

struct forward_options {
    u8 port;
    u8 swap_mac, set_src_mac, set_dst_mac;
    u8 src_mac[MAC_BYTES], dst_mac[MAC_BYTES];
};

DEVICE void forward_rewrite(const struct forward_options *options, struct packet *packet) {
    u8 *dst = packet->data;
    u8 *src = packet->data + MAC_BYTES;
    for (u32 i = 0; i < MAC_BYTES; i++) {
        u8 new_dst = options->swap_mac ? src[i] : dst[i];
        u8 new_src = options->swap_mac ? dst[i] : src[i];
        dst[i] = options->set_dst_mac ? options->dst_mac[i] : new_dst;
        src[i] = options->set_src_mac ? options->src_mac[i] : new_src;
    }
    packet_changed(packet, 0, 2 * MAC_BYTES);
}

DEVICE void forward_run(const struct stage_call *call) {
    if (!tile_is_leader(call->tile))
        return;
    const struct forward_options *options = STAGE_OPTIONS(call, struct forward_options);
    struct packet *packet = call->packet;
    bool rewrites = (options->swap_mac | options->set_src_mac | options->set_dst_mac) &&
                    packet_is_ethernet(packet);

    // A group address may never be a source (IEEE 802.3 clause 3.2.3).
    if (rewrites && options->swap_mac && packet->data[0] & 1) {
        stage_drop(call, REASON_GROUP_ADDRESS);
        return;
    }
    stage_decide_by_rule(call, VERDICT_FORWARD, REASON_NONE, 0, true);
    if (!call->stage->enforce)
        return;
    packet->egress = options->port;
    if (rewrites)
        forward_rewrite(options, packet);
}
