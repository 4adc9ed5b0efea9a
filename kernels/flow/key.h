// A TCP connection's key: 128 bits of SipHash-1-3 over its addresses, ports and VLANs. The hash is
// keyed with a secret, so that a sender cannot aim at a bucket or at another sender's connection.
#pragma once

#include "kernels/net/tags.h"
#include "kernels/util/siphash.h"

// The two directions of a connection differ only in the lowest bit of `id`.
struct connection_key {
    u64 id;
    u64 more; // the hash's second half, for SYN cookies
};

DEVICE struct connection_key connection_key_reversed(struct connection_key key) {
    key.id ^= 1;
    return key;
}

DEVICE struct connection_key sip_finish(struct sip *sip) {
    u64 id = sip_first_half(sip);
    return (struct connection_key){.id = id, .more = sip_second_half(sip)};
}

// Hashes the VLAN IDs. ID 0 only carries a priority, and receivers treat such a frame as untagged.
// Other kinds of tag may differ between the packets of one connection, so they are left out.
DEVICE u64 vlan_path(const struct packet *packet) {
    u64 path = 0;
    if (!packet->headers.tags)
        return path;
    for (struct tag tag = tag_first(packet); tag.at < tags_end(packet);
         tag = tag_next(packet, tag)) {
        u32 id = is_vlan_type(tag.type) ? frame_u16(packet->data, tag.at) & 0xfff : 0;
        path = id ? path * 4099 + id : path;
    }
    return path;
}

struct flow_end {
    u64 high, low;
    u32 port;
};

DEVICE struct flow_end flow_end_of(const struct packet *packet, u32 address, u32 port) {
    struct flow_end end = {.low = frame_u32(packet->data, address), .port = port};
    if (packet->headers.ip_version == 6) {
        end.high = frame_u64(packet->data, address);
        end.low = frame_u64(packet->data, address + 8);
    }
    return end;
}

DEVICE bool flow_end_before(struct flow_end a, struct flow_end b) {
    if (a.high != b.high)
        return a.high < b.high;
    return a.low != b.low ? a.low < b.low : a.port < b.port;
}

// A hash that has taken a connection's two addresses, the same in both of its directions.
struct ordered_ends {
    struct sip sip;
    u32 first_port, second_port;
    bool swapped; // the source is the second end
};

DEVICE struct ordered_ends ends_order(const u64 *secret, struct flow_end src, struct flow_end dst,
                                      bool is_ipv6) {
    bool swapped = flow_end_before(dst, src);
    struct flow_end first = swapped ? dst : src;
    struct flow_end second = swapped ? src : dst;
    struct sip sip = sip_start(secret);
    if (is_ipv6) {
        sip_take(&sip, first.high);
        sip_take(&sip, second.high);
        sip_take(&sip, first.low);
        sip_take(&sip, second.low);
    } else {
        sip_take(&sip, first.low << 32 | second.low);
    }
    return (struct ordered_ends){sip, first.port, second.port, swapped};
}

// `addresses` is the offset of the source, which the destination follows.
DEVICE struct ordered_ends ends_hash(const u64 *secret, const struct packet *packet, u32 addresses,
                                     u32 src_port, u32 dst_port) {
    return ends_order(secret, flow_end_of(packet, addresses, src_port),
                      flow_end_of(packet, addresses + address_bytes(&packet->headers), dst_port),
                      packet->headers.ip_version == 6);
}

DEVICE struct connection_key ends_finish(struct ordered_ends ends, u32 bytes_each, u64 vlans) {
    u64 length = 2 * bytes_each + 12;
    sip_take(&ends.sip, vlans);
    sip_take(&ends.sip, length << 56 | ends.first_port << 16 | ends.second_port);
    struct connection_key key = sip_finish(&ends.sip);
    key.id = (key.id & ~1ULL) | ends.swapped;
    return key;
}

DEVICE struct connection_key connection_hash(const u64 *secret, const struct packet *packet) {
    const struct headers *headers = &packet->headers;
    struct ordered_ends ends = ends_hash(secret, packet, src_address_offset(headers),
                                         headers->src_port, headers->dst_port);
    return ends_finish(ends, address_bytes(headers), vlan_path(packet));
}

enum { USUAL_SRC_OFFSET = ETHERNET_BYTES + 12 };

// The same as connection_id_of, without a branch, for a packet with IS_USUAL.
DEVICE u64 connection_id_of_usual(const u64 *secret, const struct packet *packet) {
    struct flow_end src = {.low = frame_u32(packet->data, USUAL_SRC_OFFSET),
                           .port = packet->headers.src_port};
    struct flow_end dst = {.low = frame_u32(packet->data, USUAL_SRC_OFFSET + sizeof(u32)),
                           .port = packet->headers.dst_port};
    return ends_finish(ends_order(secret, src, dst, false), sizeof(u32), 0).id;
}

DEVICE_CALL struct connection_key connection_key_of(const u64 *secret,
                                                    const struct packet *packet) {
    return connection_hash(secret, packet);
}

// It saves the rounds for the hash's second half.
DEVICE_CALL u64 connection_id_of(const u64 *secret, const struct packet *packet) {
    return connection_hash(secret, packet).id;
}
