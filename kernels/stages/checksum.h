// Verifies the IPv4 header checksum and that of TCP, UDP, ICMP or ICMPv6, and can repair them.
#pragma once

#include "kernels/net/pseudo_header.h"
#include "kernels/net/udp_tunnels.h"
#include "kernels/rules/stage.h"

struct checksum_options {
    u32 on_bad, on_offloaded; // each an enum action
    struct checksum_counters counters;
    u32 fixed_counter;
};

struct checksum_finding {
    u32 status;
    u32 field; // the offset of the checksum field
    u32 sum;   // of everything covered, the field included
    bool udp;
};

DEVICE struct checksum_finding checksum_check_ip(const struct packet *packet) {
    const struct headers *headers = &packet->headers;
    struct checksum_finding finding = {.status = CHECKSUM_NONE, .field = headers->l3 + 10U};
    if (headers->ip_version != 4)
        return finding;
    finding.status = CHECKSUM_UNVERIFIABLE;
    if (!(headers->flags & HAS_ADDRESSES))
        return finding;
    u32 length = (packet->data[headers->l3] & 0xf) * 4;
    if (headers->l3 + length > packet->length)
        return finding;
    finding.sum = sum_header(packet->data + headers->l3, length);
    if (finding.sum == 0xffff)
        finding.status = CHECKSUM_GOOD;
    else // a sender that leaves this sum to its NIC clears the field
        finding.status = frame_u16(packet->data, finding.field) ? CHECKSUM_BAD : CHECKSUM_OFFLOADED;
    return finding;
}

// The offset of the checksum within the transport header, or 0 where there is none to check.
DEVICE u32 checksum_l4_field(const struct headers *headers) {
    if ((headers->flags & (HAS_PROTOCOL | IS_LATER_FRAGMENT)) != HAS_PROTOCOL)
        return 0;
    if (headers->protocol == PROTOCOL_TCP)
        return 16;
    if (headers->protocol == PROTOCOL_UDP)
        return 6;
    return headers_are_icmp(headers) ? 2 : 0;
}

// Every thread of the tile calls it, and gets the same answer.
DEVICE struct checksum_finding checksum_check_l4(const struct packet *packet, struct tile tile) {
    const struct headers *headers = &packet->headers;
    u32 field = checksum_l4_field(headers);
    struct checksum_finding finding = {.status = CHECKSUM_NONE,
                                       .field = headers->l4 + field,
                                       .udp = headers->protocol == PROTOCOL_UDP};
    if (!field)
        return finding;
    finding.status = CHECKSUM_UNVERIFIABLE;
    if (!(headers->flags & HAS_L4_HEADER) || headers->defect)
        return finding;

    u32 stated = frame_u16(packet->data, finding.field);
    bool omitted = finding.udp && stated == 0;
    // RFC 768 allows a zero checksum over IPv4. Over IPv6, RFC 6935 allows it only for tunnels.
    if (omitted && (headers->ip_version == 4 || udp_is_tunnel(headers))) {
        finding.status = CHECKSUM_NONE;
        return finding;
    }
    u32 length = headers->end - headers->l4;
    u32 addresses = 0;
    bool has_pseudo_header = headers->protocol != PROTOCOL_ICMP;
    if (headers->flags & IS_FRAGMENT || headers->end > packet->length ||
        (has_pseudo_header && !pseudo_header_sum(packet->data, headers, &addresses)))
        return finding;

    u32 pseudo = has_pseudo_header ? sum_fold((u64)addresses + length) : 0;
    finding.sum = sum_fold(pseudo + sum_bytes(tile, packet->data + headers->l4, length));
    // With offload, the field holds the pseudo-header's sum, for TSO perhaps without the length. A
    // NIC that computes that sum itself is given zero, but in UDP zero means "no checksum".
    bool partial = stated == pseudo || stated == addresses ||
                   (stated == 0 && headers->protocol == PROTOCOL_TCP);
    if (finding.sum == 0xffff && !omitted)
        finding.status = CHECKSUM_GOOD;
    else
        finding.status = has_pseudo_header && partial ? CHECKSUM_OFFLOADED : CHECKSUM_BAD;
    return finding;
}

// Takes the old field out of the sum (RFC 1624). UDP sends a checksum of zero as 0xffff.
DEVICE u32 checksum_right_value(const struct packet *packet, struct checksum_finding finding) {
    u32 stated = frame_u16(packet->data, finding.field);
    u32 right = ~sum_fold(finding.sum + (~stated & 0xffff)) & 0xffff;
    return finding.udp && !right ? 0xffff : right;
}

DEVICE void checksum_repair(struct packet *packet, struct checksum_finding finding) {
    packet_store_u16(packet, finding.field, checksum_right_value(packet, finding));
}

// Linux gives a tunnel the UDP sum that will be right once the NIC has finished the inner packet's
// sum ("local checksum offload"). In that case this returns the inner finding, and otherwise
// `outer`, which is bad. Every thread of the tile calls it, and gets the same answer.
DEVICE_CALL struct checksum_finding
checksum_check_inner(const struct packet *packet, struct checksum_finding outer, struct tile tile) {
    struct packet inner;
    if (!udp_tunnel_parse_inner(packet, &inner))
        return outer;
    struct checksum_finding finding = checksum_check_l4(&inner, tile);
    if (finding.status != CHECKSUM_OFFLOADED)
        return outer;
    u32 stated = frame_u16(packet->data, finding.field);
    u32 finished = outer.sum + (~stated & 0xffff) + checksum_right_value(packet, finding);
    return sum_fold(finished) == 0xffff ? finding : outer;
}

DEVICE u32 checksum_action(const struct checksum_options *options, u32 status) {
    if (status == CHECKSUM_BAD)
        return options->on_bad;
    return status == CHECKSUM_OFFLOADED ? options->on_offloaded : (u32)ACTION_PASS;
}

DEVICE void checksum_note(const struct stage_call *call, struct checksum_counters counters,
                          u32 ip_status, u32 l4_status) {
    call->packet->ip_checksum = ip_status;
    call->packet->l4_checksum = l4_status;
    stage_count_in_tile(call, counters.ip + ip_status - 1);
    stage_count_in_tile(call, counters.l4 + l4_status - 1);
}

DEVICE_CALL void checksum_examine(struct stage_call examined) {
    const struct stage_call *call = &examined;
    struct packet *packet = call->packet;
    struct checksum_finding l4 = checksum_check_l4(packet, call->tile);
    if (l4.status == CHECKSUM_BAD && l4.udp)
        l4 = checksum_check_inner(packet, l4, call->tile);
    tile_sync(call->tile);
    if (!tile_is_leader(call->tile))
        return;

    const struct checksum_options *options = STAGE_OPTIONS(call, struct checksum_options);
    struct checksum_finding ip = checksum_check_ip(packet);
    checksum_note(call, options->counters, ip.status, l4.status);

    u32 ip_action = checksum_action(options, ip.status);
    u32 l4_action = checksum_action(options, l4.status);
    if (ip_action == ACTION_DROP && ip.status == CHECKSUM_BAD) {
        stage_drop(call, REASON_BAD_IP_CHECKSUM);
    } else if (l4_action == ACTION_DROP && l4.status == CHECKSUM_BAD) {
        stage_drop(call, REASON_BAD_L4_CHECKSUM);
    } else if (ip_action == ACTION_DROP || l4_action == ACTION_DROP) {
        stage_drop(call, REASON_OFFLOADED_CHECKSUM);
    } else if (call->stage->enforce && (ip_action == ACTION_FIX || l4_action == ACTION_FIX)) {
        if (ip_action == ACTION_FIX)
            checksum_repair(packet, ip);
        if (l4_action == ACTION_FIX)
            checksum_repair(packet, l4);
        stage_count(call, options->fixed_counter);
    }
}

// The sum from `l4` to `end`: what is left of `staged_sum` without the bytes on either side.
DEVICE_CALL u32 checksum_staged_l4(SHARED(const struct packet) packet, struct tile tile) {
    u32 skew = (u64)packet->data % VEC16_BYTES;
    const u8 *staged = packet->data - skew;
    u32 end = skew + packet->headers.end;
    u32 before = sum_bytes(tile, staged, skew + packet->headers.l4);
    u32 after =
        sum_bytes(tile, staged + end, vec16_count(skew + packet->length) * VEC16_BYTES - end);
    u32 sum = sum_fold(packet->staged_sum + (before ^ 0xffff) +
                       ((end % 2 ? sum_swap(after) : after) ^ 0xffff));
    return skew % 2 ? sum_swap(sum) : sum;
}

// The fast path, for a packet with IS_USUAL. Every thread of the tile gets the same answer.
DEVICE bool checksums_of_usual_are_good(const struct packet *packet, struct tile tile) {
    const struct headers *headers = &packet->headers;
    const u8 *ip = packet->data + ETHERNET_BYTES;
    u32 length = headers->end - ETHERNET_BYTES - IPV4_BYTES;
    bool omitted = headers->protocol == PROTOCOL_UDP && !frame_u16(ip, IPV4_BYTES + 6);
    u32 words[IPV4_BYTES / sizeof(u32)];
    bytes_load_words(words, IPV4_BYTES / sizeof(u32), ip, IPV4_BYTES, 0);
    // The sums are modulo 0xffff, where a shift by eight bits swaps the bytes.
    u64 addresses = (u64)words[3] + words[4];
    u64 ip_sum = addresses + words[0] + words[1] + words[2];
    bool is_summed = WARP_LANES > 1 && packet->staged_sum && !packet->changed_end;
    u64 l4_sum =
        (addresses << 8) + headers->protocol + length +
        (is_summed ? checksum_staged_l4(packet, tile) : sum_bytes(tile, ip + IPV4_BYTES, length));
    return (sum_fold(ip_sum) & sum_fold(l4_sum)) == 0xffff && (u8)words[0] == 0x45 && !omitted;
}

// Returns whether it may have decided the packet.
DEVICE bool checksum_run_with(const struct stage_call *call, struct checksum_counters counters) {
    bool is_good = call->packet->headers.flags & IS_USUAL &&
                   checksums_of_usual_are_good(call->packet, call->tile);
    if (!is_good)
        checksum_examine(*call);
    else if (tile_is_leader(call->tile))
        checksum_note(call, counters, CHECKSUM_GOOD, CHECKSUM_GOOD);
    return !is_good;
}

DEVICE void checksum_run(const struct stage_call *call) {
    checksum_run_with(call, STAGE_OPTIONS(call, struct checksum_options)->counters);
}
