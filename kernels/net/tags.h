// The tags of a packet that has been parsed: where they end, and a walk over them.
#pragma once

#include "kernels/net/packet.h"

DEVICE u32 tags_begin(const struct packet *packet) {
    return packet->link.foreign ? packet->link.bytes : (u32)ETHERNET_BYTES;
}

// Where the header that `ethertype` names begins.
DEVICE u32 tags_end(const struct packet *packet) {
    return tags_begin(packet) + packet->headers.tag_bytes;
}

// How much longer than an MTU the frame may be. SNAP is part of the Ethernet payload, and the
// ports' buffers have room for no more than a full stack of VLAN tags.
DEVICE u32 bytes_beyond_mtu(const struct packet *packet) {
    u32 snap = packet->headers.flags & HAS_SNAP ? SNAP_BYTES : 0;
    return tags_begin(packet) +
           min_u32(packet->headers.tag_bytes - snap, MAX_VLAN_TAGS * VLAN_TAG_BYTES);
}

struct tag {
    u32 type;
    u32 at; // just after the type
};

DEVICE struct tag tag_first(const struct packet *packet) {
    u32 type =
        packet->link.foreign ? packet->link.ethertype : frame_u16(packet->data, ETHERNET_BYTES - 2);
    return (struct tag){.type = type, .at = tags_begin(packet)};
}

// For a tag before tags_end. It stays within the tags even if a user's stage has rewritten them.
DEVICE struct tag tag_next(const struct packet *packet, struct tag tag) {
    u32 length = tag_length(packet->data, tag.at, packet->length, tag.type);
    tag.at = min_u32(tag.at + max_u32(length, VLAN_TAG_BYTES), tags_end(packet));
    tag.type = frame_u16(packet->data, tag.at - 2);
    return tag;
}
