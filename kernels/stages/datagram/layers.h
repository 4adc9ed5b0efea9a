// Finds what the filters are to see of a packet that is not plain TCP: it steps into tunnels, and
// puts fragments together, in whichever order they enclose each other.
#pragma once

#include "kernels/flow/view.h"
#include "kernels/net/inner.h"
#include "kernels/net/quic_packet.h"
#include "kernels/proto/dns_message.h"
#include "kernels/proto/protocols.h"
#include "kernels/rules/undecided.h"

// The tables' secret, changed by all that tells one tenant's packets from another's with the same
// addresses and ports.
struct tenant {
    u64 secret[2];
};

DEVICE void tenant_add(struct tenant *tenant, u64 word) {
    u64 mixed = (tenant->secret[0] ^ word) * 0x9e3779b97f4a7c15;
    tenant->secret[0] = mixed ^ mixed >> 32;
}

// A tunnel in UDP ends at its destination whoever has sent to it, so its source must not count.
DEVICE void tenant_add_tunnel(struct tenant *tenant, const struct packet *packet,
                              struct tunnel tunnel) {
    const struct headers *outer = &packet->headers;
    u32 first =
        outer->protocol == PROTOCOL_UDP ? dst_address_offset(outer) : src_address_offset(outer);
    ROLLED
    for (u32 at = first; at < dst_address_offset(outer) + address_bytes(outer); at += sizeof(u32))
        tenant_add(tenant, frame_u32(packet->data, at));
    tenant_add(tenant, (u64)tunnel.kind << 32 | tunnel.id);
}

// For the packet that has just been found in the tunnel.
DEVICE void tenant_add_inner_vlans(struct tenant *tenant, const struct packet *packet,
                                   struct tunnel tunnel) {
    struct tag tag = {.type = tunnel.type, .at = tunnel.start};
    if (tunnel.type == TYPE_ETHERNET)
        tag = (struct tag){.type = frame_u16(packet->data, tag.at + ETHERNET_BYTES - 2),
                           .at = tag.at + ETHERNET_BYTES};
    for (u32 end = tag.at + packet->headers.tag_bytes; tag.at < end;) {
        u32 id = is_vlan_type(tag.type) ? frame_u16(packet->data, tag.at) & 0xfff : 0;
        if (id)
            tenant_add(tenant, id);
        tag.at += tag_length(packet->data, tag.at, packet->length, tag.type);
        tag.type = frame_u16(packet->data, tag.at - 2);
    }
}

// Equal to connection_id_of for a packet outside any tunnel.
DEVICE u64 tenant_connection_id(struct tenant tenant, struct packet *packet) {
    u8 tags = packet->headers.tags;
    if (packet->headers.flags & IS_INNER) // those are in the tenant
        packet->headers.tags = 0;
    u64 id = connection_id_of(tenant.secret, packet);
    packet->headers.tags = tags;
    return id;
}

DEVICE const struct datagram_tables *datagram_tables_of(const struct stage_call *call) {
    return &call->context->engine_state->flows.datagrams;
}

DEVICE void datagram_count_unseen(const struct stage_call *call, enum unseen_kind kind) {
    stage_count(call, pipeline_of(call)->unseen_counters + kind);
}

// Tells all filters, and shows them nothing more of the packet.
DEVICE_CALL void layers_give_up(struct stage_call call, enum undecided_cause cause) {
    filters_undecided(&call, pipeline_of(&call)->flow_stages, cause, false);
    view_veil(call.packet);
}

// Returns whether there is more to do. What is neither TCP, UDP nor another tunnel stays unopened.
DEVICE bool layers_enter_tunnel(const struct stage_call *call, struct tenant *tenant, u32 depth) {
    struct packet *packet = call->packet;
    struct headers inner = packet->headers;
    struct tunnel tunnel;
    bool opens = headers_enter_tunnel(packet, &inner, &tunnel);
    if (!opens || (inner.defect && !(inner.flags & HAS_ADDRESSES))) {
        datagram_count_unseen(call, UNSEEN_TUNNEL);
        return false;
    }
    if (inner.defect || depth == MAX_TUNNELS) {
        layers_give_up(*call, inner.defect ? CAUSE_AMBIGUOUS : CAUSE_TOO_LONG);
        return false;
    }
    if (!(inner.flags & (HAS_PORTS | IS_FRAGMENT)) && !tunnel_kind_of(&inner))
        return false;
    if (!depth)
        tenant_add(tenant, vlan_path(packet));
    tenant_add_tunnel(tenant, packet, tunnel);
    inner.flags |= IS_VIEW | IS_INNER | (packet->headers.flags & IS_REASSEMBLED);
    packet->headers = inner;
    packet_read_seq(packet);
    tenant_add_inner_vlans(tenant, packet, tunnel);
    return true;
}

// Whether a filter may read the datagram that this first fragment starts.
DEVICE bool fragment_starts_readable(const struct pipeline *pipeline, const struct packet *packet) {
    const struct headers *headers = &packet->headers;
    struct text payload = packet_payload(packet);
    if (headers->protocol != PROTOCOL_UDP)
        return headers->protocol == PROTOCOL_TCP || tunnel_kind_of_protocol(headers->protocol);
    bool may_be_quic = quic_has_long_header(payload) && quic_version_of(payload) != QUIC_UNKNOWN;
    bool may_be_dns = headers->dst_port == DNS_PORT || dns_starts_usually(payload);
    return tunnel_kind_of_port(headers->dst_port) ||
           (pipeline->stream_filters[MESSAGE_UNKNOWN] &&
            (may_be_quic || may_be_dns || payload.length < DNS_HEADER_BYTES ||
             pipeline->drops_other));
}

DEVICE bool fragment_may_be_readable(const struct headers *headers) {
    return headers->ip_version == 6 || headers->flags & HAS_AH ||
           headers->protocol == PROTOCOL_TCP || headers->protocol == PROTOCOL_UDP ||
           headers->protocol == PROTOCOL_AH || tunnel_kind_of_protocol(headers->protocol);
}

DEVICE bool pipeline_gets_all_fragments(const struct pipeline *pipeline,
                                        const struct headers *headers) {
    u32 kind = headers->ip_version == 4 ? FRAGMENTS_IPV4 : FRAGMENTS_IPV6;
    return pipeline->gets_fragments & (headers->flags & IS_INNER ? (u32)FRAGMENTS_INNER : kind);
}

struct fragment_fate {
    u32 result;
    u32 state, index;           // of its datagram before it came; PARTIAL_FREE if that has no place
    enum undecided_cause cause; // why it has none
};

// Returns false, with nothing done, if the datagram's bucket is busy.
DEVICE_CALL bool layers_try_fragment(const struct partial_table *table, struct partial wanted,
                                     const struct packet *packet, bool is_read,
                                     struct fragment_fate *fate) {
    struct partial_ref ref = partial_try(table, wanted, &fate->cause);
    if (!ref.bucket)
        return false;
    fate->index = ref.index;
    fate->state = ref.partial ? ref.partial->state : (u32)PARTIAL_FREE;
    fate->result = is_read ? FRAGMENT_REFUSED : FRAGMENT_KEPT;
    if (fate->state == PARTIAL_SETTLED || fate->state == PARTIAL_OPEN) {
        fate->result = fragment_add(ref, packet, fragment_of(packet->data, &packet->headers),
                                    is_read, wanted.seen_s);
        partial_save(table, ref, fate->state, 0);
    }
    partial_unlock(ref);
    return true;
}

// Returns whether the packet now shows the whole datagram.
DEVICE_CALL bool layers_take_fragment(struct stage_call call, struct tenant tenant, u32 source) {
    struct packet *packet = call.packet;
    const struct headers *headers = &packet->headers;
    const struct pipeline *pipeline = pipeline_of(&call);
    const struct partial_table *table = &datagram_tables_of(&call)->fragments;
    bool is_later = headers->flags & IS_LATER_FRAGMENT;
    bool is_read = is_later || fragment_starts_readable(pipeline, packet);
    if (!fragment_may_be_readable(headers))
        return false;
    // Here the first fragment decides. The filters know what to do with that of a TCP segment.
    if (!pipeline_gets_all_fragments(pipeline, headers) || headers->end > packet->length) {
        if (is_read && !is_later && headers->protocol != PROTOCOL_TCP)
            layers_give_up(call, CAUSE_FRAGMENT);
        return false;
    }
    if (!(headers->flags & IS_INNER))
        tenant_add(&tenant, vlan_path(packet));
    struct fragment fragment = fragment_of(packet->data, headers);
    struct partial wanted = {.key = fragment_key(tenant.secret, packet, fragment),
                             .seen_s = packet_seconds(packet),
                             .source = (u16)source,
                             .port = (u8)packet->port};
    struct fragment_fate fate;
    while (!layers_try_fragment(table, wanted, packet, is_read, &fate))
        gw_thread_pause();
    if (fate.result == FRAGMENT_COMPLETES)
        view_reassembled(table, packet, fate.index);
    else if (fate.state == PARTIAL_BLOCKED)
        packet_drop(packet, REASON_CONNECTION_BLOCKED);
    else if (fate.result == FRAGMENT_REFUSED)
        layers_give_up(call, fate.state ? CAUSE_FRAGMENT : fate.cause);
    else if (headers->protocol == PROTOCOL_TCP)
        view_veil(packet);
    return fate.result == FRAGMENT_COMPLETES;
}

// One thread calls it. Returns the tenant of the packet that it leaves in view.
DEVICE struct tenant layers_open(const struct stage_call *call, u32 source) {
    const u64 *secret = call->context->engine_state->flows.secret;
    const struct packet *packet = call->packet;
    const struct headers *headers = &packet->headers;
    struct tenant tenant = {{secret[0], secret[1]}};
    for (u32 depth = 0;; depth++) {
        if (headers->flags & IS_FRAGMENT) {
            if (!layers_take_fragment(*call, tenant, source))
                return tenant;
            if (headers->defect || headers->flags & IS_FRAGMENT || packet_truncated(packet)) {
                layers_give_up(*call, packet_truncated(packet) ? CAUSE_TOO_LONG : CAUSE_AMBIGUOUS);
                return tenant;
            }
        }
        if (!tunnel_kind_of(headers) || !layers_enter_tunnel(call, &tenant, depth))
            return tenant;
    }
}
