// Answers ARP, neighbour solicitations, echo requests and HTTP for the stage's addresses. It only
// chooses the reply, which kernels/tx/generated.h builds once it has a slot on a send ring.
#pragma once

#include "kernels/net/neighbours.h"
#include "kernels/observe/details.h"
#include "kernels/rules/rate.h"
#include "kernels/stages/checksum.h"
#include "kernels/stages/respond/reply.h"
#include "kernels/stages/respond/web.h"

enum service { SERVICE_NONE, SERVICE_ARP, SERVICE_NEIGHBOUR, SERVICE_ECHO, SERVICE_WEB };

DEVICE bool respond_owns(const struct stage_call *call, u32 ip_version, u32 offset) {
    const struct respond_options *options = STAGE_OPTIONS(call, struct respond_options);
    const u8 *frame = call->packet->data;
    if (ip_version == 4)
        return range_set_contains(call->context->program, options->ipv4_set, 0,
                                  frame_u32(frame, offset));
    return range_set_contains(call->context->program, options->ipv6_set, frame_u64(frame, offset),
                              frame_u64(frame, offset + 8));
}

DEVICE bool respond_is_asked_by_arp(const struct stage_call *call) {
    const u64 request_for_ipv4_on_ethernet = 0x0001080006040001;
    const struct packet *packet = call->packet;
    u32 arp = tags_end(packet);
    return arp + ARP_BYTES <= packet->length &&
           frame_u64(packet->data, arp) == request_for_ipv4_on_ethernet &&
           respond_owns(call, 4, arp + ARP_TARGET_IP);
}

// False under a source route or a home address, where the reply would have to retrace the route.
DEVICE bool respond_header_names_both_ends(const struct packet *packet) {
    const struct headers *headers = &packet->headers;
    struct end_points ends = {
        .src = src_address_offset(headers), .dst = dst_address_offset(headers), .known = true};
    if (headers->ip_version == 4)
        find_ipv4_end_points(packet->data, headers->l3, &ends);
    else
        find_ipv6_end_points(packet->data, headers->l3, headers->l4, &ends);
    return ends.known && ends.src == src_address_offset(headers) &&
           ends.dst == dst_address_offset(headers);
}

DEVICE enum service respond_service_of(const struct stage_call *call) {
    enum { ECHO_REQUEST_4 = 8, ECHO_REQUEST_6 = 128, SOLICITATION = 135 };
    const struct respond_options *options = STAGE_OPTIONS(call, struct respond_options);
    const struct packet *packet = call->packet;
    const struct headers *headers = &packet->headers;
    if (!packet_is_ethernet(packet) || headers->defect || headers->flags & HAS_UNANSWERABLE_TAG)
        return SERVICE_NONE;
    if (headers->ethertype == TYPE_ARP)
        return respond_is_asked_by_arp(call) ? SERVICE_ARP : SERVICE_NONE;
    if ((headers->ethertype != TYPE_IPV4 && headers->ethertype != TYPE_IPV6) ||
        (headers->flags & (HAS_L4_HEADER | HAS_AH)) != HAS_L4_HEADER ||
        headers->end > packet->length)
        return SERVICE_NONE;

    u32 version = headers->ip_version;
    u32 address = dst_address_offset(headers);
    u32 type = packet->data[headers->l4];
    enum service service = SERVICE_NONE;
    if (headers->protocol == PROTOCOL_TCP) {
        if (options->http_port && headers->dst_port == options->http_port)
            service = SERVICE_WEB;
    } else if (!headers_are_icmp(headers)) {
        return SERVICE_NONE;
    } else if (options->echoes && type == (version == 4 ? ECHO_REQUEST_4 : ECHO_REQUEST_6)) {
        service = SERVICE_ECHO;
    } else if (version == 6 && type == SOLICITATION &&
               headers->end - headers->l4 >= NEIGHBOUR_BYTES) {
        service = SERVICE_NEIGHBOUR;
        address = headers->l4 + NEIGHBOUR_TARGET;
    }
    return service && respond_owns(call, version, address) && respond_header_names_both_ends(packet)
               ? service
               : SERVICE_NONE;
}

// Whether the address is that of one other host (RFC 1122 section 3.2.1.3, RFC 4291 section 2.4).
DEVICE bool respond_may_answer(const struct stage_call *call, u32 ip_version, u32 offset) {
    const u8 *frame = call->packet->data;
    u32 first = frame[offset];
    bool one_host = ip_version == 4 ? first != 0 && first != 127 && first < 224
                                    : first != 0xff && (frame_u64(frame, offset) ||
                                                        frame_u64(frame, offset + 8) > 1);
    return one_host && !respond_owns(call, ip_version, offset);
}

// A probe for a duplicate comes from 0.0.0.0 (RFC 5227 section 2.1.1).
DEVICE struct answer respond_to_arp(const struct stage_call *call) {
    const u8 *frame = call->packet->data;
    u32 arp = tags_end(call->packet);
    if ((frame[MAC_BYTES] | frame[arp + ARP_SENDER]) & 1 ||
        (frame_u32(frame, arp + ARP_SENDER_IP) &&
         !respond_may_answer(call, 4, arp + ARP_SENDER_IP)))
        return answer_not(SILENCE_BAD_ADDRESS);
    return answer_with(REPLY_ARP, call->stage->options);
}

// RFC 4861 section 7.1.1.
DEVICE bool respond_solicitation_is_valid(const struct packet *packet) {
    enum { SOURCE_MAC = 1 };
    const struct headers *headers = &packet->headers;
    const u8 *frame = packet->data;
    bool probes = ipv6_source_is_unspecified(packet);
    for (u32 at = headers->l4 + NEIGHBOUR_BYTES; at != headers->end; at += 8 * frame[at + 1])
        if (at + 2 > headers->end || !frame[at + 1] || (probes && frame[at] == SOURCE_MAC))
            return false;
    u64 dst_high = frame_u64(frame, dst_address_offset(headers));
    u64 dst_low = frame_u64(frame, dst_address_offset(headers) + 8);
    u64 target_high = frame_u64(frame, headers->l4 + NEIGHBOUR_TARGET);
    u64 target_low = frame_u64(frame, headers->l4 + NEIGHBOUR_TARGET + 8);
    bool to_its_group =
        dst_high == 0xff02ULL << 48 && dst_low == (0x1ff000000ULL | (target_low & 0xffffff));
    return frame[headers->l3 + 7] == NEIGHBOUR_HOP_LIMIT && !frame[headers->l4 + 1] &&
           (to_its_group || (!probes && dst_high == target_high && dst_low == target_low));
}

// An offloaded checksum comes from a sender on this machine, so it counts as good.
DEVICE struct answer respond_to_ip(const struct stage_call *call, enum service service,
                                   u32 l4_status, u32 echo_sum) {
    const struct packet *packet = call->packet;
    const struct headers *headers = &packet->headers;
    bool solicits = service == SERVICE_NEIGHBOUR;
    if (checksum_check_ip(packet).status == CHECKSUM_BAD)
        return answer_drop(REASON_BAD_IP_CHECKSUM);
    if (headers->flags & IS_FRAGMENT)
        return answer_not(SILENCE_FRAGMENT);
    if (l4_status == CHECKSUM_BAD)
        return answer_drop(REASON_BAD_L4_CHECKSUM);
    if (packet->data[MAC_BYTES] & 1 || (!solicits && packet->data[0] & 1) ||
        !(respond_may_answer(call, headers->ip_version, src_address_offset(headers)) ||
          (solicits && ipv6_source_is_unspecified(packet))))
        return answer_not(SILENCE_BAD_ADDRESS);
    if (solicits)
        return respond_solicitation_is_valid(packet)
                   ? answer_with(REPLY_NEIGHBOUR, call->stage->options)
                   : answer_not(SILENCE_INVALID);
    if (service == SERVICE_WEB)
        return web_answer(call);
    u32 length = headers->end - headers->l4;
    if (length < ECHO_BYTES || packet->data[headers->l4 + 1])
        return answer_not(SILENCE_INVALID);
    return ip_header_bytes(headers->ip_version) + length > MAX_REPLY_MTU
               ? answer_drop(REASON_TOO_BIG)
               : answer_with(REPLY_ECHO, echo_sum);
}

DEVICE enum budget respond_budget_of(u32 kind) {
    if (kind == REPLY_ARP || kind == REPLY_NEIGHBOUR)
        return BUDGET_RESOLUTION;
    if (kind == REPLY_ECHO)
        return BUDGET_ECHO;
    return kind == REPLY_SYN_ACK ? BUDGET_SYN : BUDGET_CONNECTION;
}

DEVICE void respond_apply(const struct stage_call *call, struct answer answer) {
    const struct respond_options *options = STAGE_OPTIONS(call, struct respond_options);
    const struct program *program = call->context->program;
    struct packet *packet = call->packet;
    if (answer.reason == REASON_NO_REPLY)
        stage_count(call, options->silence_counters + answer.kind);
    if (answer.reason == REASON_NO_REPLY && packet->watched & WATCH_NOTES)
        note_cause(&call->context->notes, packet, call->number, REASON_NO_REPLY, CAUSES_SILENCE,
                   answer.kind);
    if (answer.reason) {
        stage_drop(call, (enum reason)answer.reason);
        return;
    }
    u32 bytes = reply_header_bytes(packet, answer.kind) +
                reply_body(program, packet, answer.kind, answer.detail).length;
    u32 limit = options->rates[respond_budget_of(answer.kind)];
    const struct rate *rate = PROGRAM_AT(program, struct rate, limit);
    if (limit && rate_is_exceeded(rate, &call->context->engine_state->rate_clocks[rate->slot],
                                  packet->steady_ns, bytes)) {
        stage_drop(call, REASON_REPLY_RATE);
        return;
    }
    stage_count(call, options->reply_counters + answer.kind);
    stage_decide_by_rule(call, VERDICT_RESPOND, REASON_NONE, 0, true);
    if (!call->stage->enforce)
        return;
    packet->egress = packet->port;
    packet->reply = answer.kind;
    packet->reply_detail = answer.detail;
}

// The threads of a tile all find the same service, so they compute the checksums together.
DEVICE_CALL void respond_inspect(struct stage_call call) {
    const struct packet *packet = call.packet;
    enum service service = respond_service_of(&call);
    if (!service)
        return;
    u32 l4_status = checksum_check_l4(packet, call.tile).status;
    u32 echo_sum = 0;
    if (service == SERVICE_ECHO) {
        struct text body = reply_body(call.context->program, packet, REPLY_ECHO, 0);
        echo_sum = sum_bytes(call.tile, body.bytes, body.length);
    }
    tile_sync(call.tile);
    if (tile_is_leader(call.tile))
        respond_apply(&call, service == SERVICE_ARP
                                 ? respond_to_arp(&call)
                                 : respond_to_ip(&call, service, l4_status, echo_sum));
}

DEVICE void respond_run(const struct stage_call *call) {
    respond_inspect(*call);
}
