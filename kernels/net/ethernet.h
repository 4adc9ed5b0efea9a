// Rewrites a frame's Ethernet addresses, for `forward` and for the resets that follow it.
#pragma once

#include "kernels/net/packet.h"

enum { MAC_BYTES = 6 };

struct forward_options {
    u8 port;
    u8 swap_mac, set_src_mac, set_dst_mac;
    u8 src_mac[MAC_BYTES], dst_mac[MAC_BYTES];
};

DEVICE bool forward_rewrites(const struct forward_options *options) {
    return options->swap_mac | options->set_src_mac | options->set_dst_mac;
}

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
