// What the filters do with packets other than plain TCP segments. It needs no flow, so the readers
// do it, where the ordered section begins.
#pragma once

#include "kernels/batch/batch.h"
#include "kernels/stages/datagram/dns.h"
#include "kernels/stages/datagram/quic.h"
#include "kernels/stages/forward.h"

DEVICE bool packet_is_datagram(const struct packet *packet) {
    const struct headers *headers = &packet->headers;
    return headers->protocol == PROTOCOL_UDP && !headers->defect &&
           (headers->flags & (HAS_L4_HEADER | IS_FRAGMENT)) == HAS_L4_HEADER &&
           packet_payload(packet).length;
}

DEVICE bool packet_is_ipsec(const struct headers *headers) {
    enum { PROTOCOL_ESP = 50, PORT_ESP = 4500 };
    return headers->protocol == PROTOCOL_ESP ||
           (headers->protocol == PROTOCOL_UDP && headers->dst_port == PORT_ESP);
}

// One thread calls it. It brings into view what the filters are to see, and fills in the task.
DEVICE_CALL void datagram_open(struct stage_call call, struct flow_task *task) {
    struct packet *packet = call.packet;
    const struct headers *headers = &packet->headers;
    const struct pipeline *pipeline = pipeline_of(&call);
    struct tenant tenant = layers_open(&call, task->source);
    task->is_datagram = true;
    if (packet_is_ipsec(headers))
        datagram_count_unseen(&call, UNSEEN_IPSEC);
    task->has_key = headers->flags & HAS_TCP_FLAGS && !headers->defect;
    bool may_be_quic = pipeline->stream_filters[MESSAGE_TLS] && packet_is_datagram(packet) &&
                       !dns_starts_usually(packet_payload(packet));
    if (task->has_key || may_be_quic)
        task->id = tenant_connection_id(tenant, packet);
    task->has_initial = may_be_quic && quic_has_initial(packet_payload(packet));
    if (task->has_initial && !(headers->flags & IS_INNER))
        tenant_add(&tenant, vlan_path(packet));
    task->tenant = tenant.secret[0];
}

DEVICE void datagram_judge(const struct stage_call *call, const struct flow_task *task) {
    const struct pipeline *pipeline = pipeline_of(call);
    u32 kind = MESSAGE_UNKNOWN;
    if (pipeline->stream_filters[MESSAGE_DNS] && dns_inspect(*call))
        kind = MESSAGE_DNS;
    else if (task->id && !call->packet->outcome.verdict && quic_follow(call, task))
        kind = MESSAGE_TLS;
    datagram_other(call, kind);
}

// A packet that is decided, or has only `forward` before it, needs no owner.
DEVICE void datagram_close(struct stage_call call, struct flow_task *task) {
    struct packet *packet = call.packet;
    const struct pipeline *pipeline = pipeline_of(&call);
    const struct partial_table *table = &datagram_tables_of(&call)->fragments;
    task->waits = !packet->outcome.verdict &&
                  (packet->headers.protocol == PROTOCOL_TCP || !pipeline->forwards_datagrams);
    if (task->waits) {
        view_set_aside(table, packet);
        return;
    }
    if (packet->headers.flags & IS_VIEW)
        view_end(table, packet);
    if (packet->outcome.verdict)
        return;
    call.number = pipeline->stages.count;
    call.stage =
        PROGRAM_AT(call.context->program, struct stage, pipeline->stages.offset) + call.number - 1;
    forward_run(&call);
}

// The Initials share the warp's lanes among them, however many other packets the burst has.
DEVICE void datagrams_inspect_initials(const struct stage_context *context, struct burst burst,
                                       u32 first) {
    u32 own = first + lane_index();
    u32 initials = warp_ballot(own < burst.count && burst.tasks[own].has_initial);
    if (!initials)
        return;
    struct tile tile = warp_tile_of_width(tile_width_for(bit_count(initials), WARP_LANES));
    for (u32 before = 0; before < tile.index; before++)
        initials &= initials - 1;
    u32 i = first + (initials ? lowest_bit(initials) : 0);
    struct stage_call call = {
        .context = context, .packet = initials ? &burst.packets[i] : NULL, .tile = tile};
    quic_inspect(call, &burst.tasks[i]);
    warp_sync();
}

// Every lane of a warp calls it.
DEVICE_CALL void datagrams_judge_burst(SHARED(const struct stage_context) context,
                                       struct burst burst) {
    for (u32 first = 0; first < burst.count; first += WARP_LANES) {
        datagrams_inspect_initials(context, burst, first);
        u32 own = first + lane_index();
        if (own >= burst.count || !burst.tasks[own].is_datagram)
            continue;
        struct flow_task *task = &burst.tasks[own];
        struct stage_call call = {
            .context = context, .packet = &burst.packets[own], .tile = tile_of_width(1)};
        if (!task->has_initial && !call.packet->outcome.verdict && packet_is_datagram(call.packet))
            datagram_judge(&call, task);
        datagram_close(call, task);
    }
    warp_sync();
}

DEVICE bool burst_has_datagrams(struct burst burst) {
    bool found = false;
    FOR_EACH_LANE(i, burst.count)
    found |= burst.tasks[i].is_datagram;
    return warp_ballot(found);
}
