// dns_filter for UDP. All that goes to port 53 is taken for DNS, and on other ports what has the
// exact form of a usual query.
#pragma once

#include "kernels/stages/datagram/dns_reply.h"
#include "kernels/stages/datagram/other.h"

// Whether an answer from the query's destination would reach one host, by the way that it came.
DEVICE bool dns_can_answer(const struct packet *packet) {
    const struct headers *headers = &packet->headers;
    const u8 *frame = packet->data;
    if (!packet_is_ethernet(packet) || packet_truncated(packet) ||
        headers->flags & (IS_VIEW | IS_FRAGMENT | HAS_AH | HAS_UNANSWERABLE_TAG) ||
        headers->l3 != tags_end(packet) || (frame[0] | frame[MAC_BYTES]) & 1 ||
        !headers->src_port ||
        headers->l3 + IPV6_BYTES + DNS_REPLY_HEADER_BYTES + VEC16_BYTES > GENERATED_FRAME_BYTES)
        return false;
    u32 src = frame[src_address_offset(headers)];
    u32 dst = frame[dst_address_offset(headers)];
    return headers->ip_version == 4 ? src && src < 224 && dst < 224 : src != 0xff && dst != 0xff;
}

// Turns the drop into an answer, if one can be given.
DEVICE_CALL void dns_answer(struct packet *packet, const struct dns_query *query, u32 reply) {
    struct text message = query->message;
    if (dns_u16(message, 4) != 1 || dns_u16(message, 2) & DNS_OPCODE || query->is_compressed ||
        !dns_can_answer(packet))
        return;
    u32 bytes = query->at - DNS_HEADER_BYTES;
    u32 opt_bytes = dns_opt_bytes(query);
    bool has_opt = opt_bytes && bytes + opt_bytes <= DNS_REPLY_MOST_BYTES;
    bytes += has_opt ? opt_bytes : 0;
    packet->outcome.verdict = VERDICT_RESPOND;
    packet->outcome.reason = REASON_NONE;
    packet->resets = 0;
    packet->egress = packet->port;
    packet->reply = reply;
    packet->reply_detail = sum_bytes(tile_of_width(1), message.bytes + DNS_HEADER_BYTES, bytes) |
                           bytes << DNS_REPLY_BYTES_SHIFT | (has_opt ? DNS_REPLY_HAS_OPT : 0);
}

DEVICE void dns_judge_question(struct stage_call call, const struct dns_query *query) {
    struct packet *packet = call.packet;
    u32 bits = pipeline_of(&call)->stream_filters[MESSAGE_DNS];
    if (packet->watched & WATCH_NOTES) {
        struct text noted[NOTE_FIELDS] = {dns_name(query),
                                          text_of(query->message.bytes + query->at - 4, 2),
                                          text_before(query->message, 4)};
        note_add(&call.context->notes, packet, NOTE_DNS_QUERY, noted);
    }
    filters_count_seen(&call, bits);
    struct fields fields = {.host = dns_name(query), .type = query->type, .complete = true};
    while (filters_next(&call, &bits)) {
        filter_judge(&call, &fields);
        u32 reply = packet->outcome.rule ? filter_rule(&call, packet->outcome.rule - 1)->answer : 0;
        if (reply)
            dns_answer(packet, query, reply);
    }
}

// Returns whether the datagram is a query, all of whose questions have been judged.
DEVICE_CALL bool dns_inspect(struct stage_call call) {
    enum { NETBIOS_PORT = 137 }; // which has the same form, but other names
    struct text message = packet_payload(call.packet);
    u32 port = call.packet->headers.dst_port;
    struct dns_query query;
    if ((port != DNS_PORT && (!dns_starts_usually(message) || port == NETBIOS_PORT)) ||
        !dns_begin(message, &query))
        return false;
    u32 count = 0;
    for (; count < DNS_MAX_QUESTIONS && dns_next_question(&query); count++) {
        if (port != DNS_PORT && !dns_ends_usually(&query))
            return false;
        dns_judge_question(call, &query);
    }
    if (query.left && count == DNS_MAX_QUESTIONS)
        filters_undecided(&call, pipeline_of(&call)->stream_filters[MESSAGE_DNS], CAUSE_TOO_LONG,
                          false);
    else if (query.left && port == DNS_PORT)
        datagram_count_unseen(&call, UNSEEN_DNS);
    return !query.left;
}
