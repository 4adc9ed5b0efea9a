// The pseudo-header that TCP, UDP and ICMPv6 checksums cover. Its addresses are those of the end
// points, which source routes and Mobile IPv6 move out of the IP header.
#pragma once

#include "kernels/net/parse.h"
#include "kernels/util/checksum.h"

struct end_points {
    u32 src, dst; // offsets of the addresses
    bool known;
};

// RFC 791 section 3.1: a source route that is not used up ends in the final destination.
DEVICE void find_ipv4_end_points(const u8 *frame, u32 l3, struct end_points *ends) {
    enum { END = 0, NO_OPERATION = 1, LOOSE_ROUTE = 131, STRICT_ROUTE = 137 };
    u32 end = l3 + (frame[l3] & 0xf) * 4;
    for (u32 at = l3 + IPV4_BYTES; at + 1 < end && frame[at] != END;) {
        u32 length = frame[at] == NO_OPERATION ? 1 : frame[at + 1];
        if (!length || at + length > end)
            return;
        bool route = frame[at] == LOOSE_ROUTE || frame[at] == STRICT_ROUTE;
        if (route && length >= 7 && frame[at + 2] <= length)
            ends->dst = at + length - 4;
        at += length;
    }
}

// RFC 8200 section 8.1, for a routing header with segments left.
DEVICE void find_final_destination(const u8 *frame, u32 at, u32 length, struct end_points *ends) {
    enum { SOURCE_ROUTE = 0, MOBILE = 2, SEGMENT_ROUTING = 4 };
    u32 type = frame[at + 2];
    u32 addresses = (length - 8) / 16;
    if (addresses && (type == SOURCE_ROUTE || type == MOBILE))
        ends->dst = at + 8 + (addresses - 1) * 16;
    else if (addresses && type == SEGMENT_ROUTING) // RFC 8754 lists the last segment first
        ends->dst = at + 8;
    else
        ends->known = false;
}

// RFC 6275 section 6.3.
DEVICE void find_home_address(const u8 *frame, u32 at, u32 end, struct end_points *ends) {
    enum { PAD_1 = 0, HOME_ADDRESS = 201 };
    while (at + 2 + 16 <= end) {
        if (frame[at] == HOME_ADDRESS && frame[at + 1] == 16)
            ends->src = at + 2;
        at += frame[at] == PAD_1 ? 1 : 2 + frame[at + 1];
    }
}

DEVICE void find_ipv6_end_points(const u8 *frame, u32 l3, u32 l4, struct end_points *ends) {
    u32 protocol = frame[l3 + 6];
    for (u32 at = l3 + IPV6_BYTES; at < l4;) {
        u32 length = extension_header_bytes(protocol, frame[at + 1]);
        if (protocol == PROTOCOL_ROUTING && frame[at + 3])
            find_final_destination(frame, at, length, ends);
        if (protocol == PROTOCOL_DESTINATION)
            find_home_address(frame, at + 2, at + length, ends);
        protocol = frame[at];
        at += length;
    }
}

// Sums the addresses and the protocol, but not the length. Fails for a routing header of a type
// whose final destination cannot be read. The packet must have its transport header.
DEVICE bool pseudo_header_sum(const u8 *frame, const struct headers *headers, u32 *sum) {
    struct end_points ends = {
        .src = src_address_offset(headers), .dst = dst_address_offset(headers), .known = true};
    if (headers->ip_version == 4)
        find_ipv4_end_points(frame, headers->l3, &ends);
    else
        find_ipv6_end_points(frame, headers->l3, headers->l4, &ends);
    u32 bytes = address_bytes(headers);
    *sum = sum_fold(sum_header(frame + ends.src, bytes) + sum_header(frame + ends.dst, bytes) +
                    headers->protocol);
    return ends.known;
}
