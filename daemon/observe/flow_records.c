#include "daemon/observe/flow_records.h"

#include <stdio.h>

#include "kernels/net/match.h"
#include "kernels/net/segment.h"
#include "kernels/net/tags.h"
#include "kernels/stages/conntrack/tuple.h"
#include "lib/threads.h"

const struct headers *record_inner_headers(const struct tap_record *record) {
    const struct event *event = record->noted.event;
    return event->tunnel.kind ? &event->inner : &event->packet.headers;
}

// With as much of the frame as the record has.
static struct packet packet_of(const struct tap_record *record) {
    struct packet packet = record->noted.event->packet;
    packet.data = (u8 *)record->frame.bytes;
    packet.length = record->frame.length;
    return packet;
}

static void read_vlans(const struct tap_record *record, u16 *vlans) {
    struct packet packet = packet_of(record);
    if (!packet.headers.tags || tags_end(&packet) > packet.length)
        return;
    u32 count = 0;
    for (struct tag tag = tag_first(&packet); tag.at < tags_end(&packet) && count < MOST_EVE_VLANS;
         tag = tag_next(&packet, tag)) {
        bool is_vlan = tag.type == TYPE_VLAN || tag.type == TYPE_QINQ || tag.type == TYPE_QINQ_9100;
        vlans[count] = is_vlan ? frame_u16(packet.data, tag.at) & 0xfff : 0;
        count += vlans[count] != 0;
    }
}

struct flow_tuple record_tuple(const struct tap_record *record) {
    const struct event *event = record->noted.event;
    const struct headers *headers = record_inner_headers(record);
    struct flow_tuple tuple = {.ip_version =
                                   headers->flags & HAS_ADDRESSES ? headers->ip_version : 0,
                               .protocol = headers->protocol,
                               .has_ports = headers->flags & HAS_PORTS};
    memcpy(tuple.addresses[0], event->tunnel.kind ? event->inner_src : event->src, 16);
    memcpy(tuple.addresses[1], event->tunnel.kind ? event->inner_dst : event->dst, 16);
    read_vlans(record, tuple.vlans);
    if (tuple.has_ports) {
        tuple.ports[0] = headers->src_port;
        tuple.ports[1] = headers->dst_port;
    } else if (headers->flags & HAS_L4_HEADER && headers_are_icmp(headers) &&
               headers->l4 + 2U <= record->frame.length) {
        tuple.has_icmp = true;
        tuple.icmp_type = record->frame.bytes[headers->l4];
        tuple.icmp_code = record->frame.bytes[headers->l4 + 1];
    }
    return tuple;
}

struct flow_tuple record_answered_tuple(const struct tap_record *record,
                                        const struct flow_tuple *own) {
    if (!own->has_icmp || icmp_role_of(own->ip_version, own->icmp_type) != TUPLE_IS_ERROR)
        return (struct flow_tuple){0};
    struct packet packet = packet_of(record);
    packet.headers = *record_inner_headers(record);
    struct tuple quoted = tuple_of_quoted(&packet);
    struct flow_tuple answer = {
        .ports = {quoted.dst_port, quoted.src_port},
        .ip_version = own->ip_version,
        .protocol = quoted.protocol,
        .has_ports = quoted.role == TUPLE_MAY_OPEN &&
                     (quoted.protocol == PROTOCOL_TCP || quoted.protocol == PROTOCOL_UDP)};
    u32 bytes = address_bytes(&packet.headers);
    if (answer.has_ports)
        memcpy(answer.addresses[0], packet.data + quoted.addresses + bytes, bytes);
    memcpy(answer.addresses[1], own->addresses[1], bytes);
    memcpy(answer.vlans, own->vlans, sizeof answer.vlans);
    return answer;
}

// An ICMP query and its reply belong together, and any other type by itself.
static u32 icmp_kind_of(const struct flow_tuple *tuple) {
    u32 query = tuple->has_icmp ? icmp_query_of(tuple->ip_version, tuple->icmp_type) : 0;
    return query ? query : tuple->icmp_type;
}

u64 record_flow_key(const struct tap_record *record, const struct flow_tuple *tuple,
                    const u64 *secret) {
    int order = memcmp(tuple->addresses[0], tuple->addresses[1], 16);
    u32 first = order ? order > 0 : tuple->ports[0] > tuple->ports[1];
    struct sip sip = sip_start(secret);
    for (u32 i = 0, side = first; i < 2; i++, side = !side) {
        sip_take(&sip, frame_u64(tuple->addresses[side], 0));
        sip_take(&sip, frame_u64(tuple->addresses[side], 8));
        sip_take(&sip, tuple->ports[side]);
    }
    for (u32 i = 0; i < MOST_EVE_VLANS; i++)
        sip_take(&sip, tuple->vlans[i]);
    const struct tunnel *tunnel = &record->noted.event->tunnel;
    bool is_tenant =
        tunnel->has_id && (tunnel->kind == TUNNEL_VXLAN || tunnel->kind == TUNNEL_GENEVE);
    sip_take(&sip, (u64)(is_tenant ? tunnel->id : 0) << 32 | icmp_kind_of(tuple) << 16 |
                       (u32)tuple->ip_version << 8 | tuple->protocol);
    return sip_squeeze(&sip);
}

static u32 handshake_flags(const struct tap_record *record) {
    const struct headers *headers = record_inner_headers(record);
    return headers->flags & HAS_TCP_FLAGS ? headers->tcp_flags & (TCP_SYN | TCP_ACK) : 0;
}

// An ID has no more bits than a double holds, since programs read JSON's numbers as those.
struct flow_record *flow_record_create(const struct flow_tuple *tuple, u64 key,
                                       const struct tap_record *record, const char *interface) {
    enum { ID_BITS = 51 };
    struct flow_record *flow = allocate(1, sizeof *flow);
    u64 time_ns = record->head->time_ns;
    *flow = (struct flow_record){.item.key = key,
                                 .id = (key ^ time_ns * 0x9e3779b97f4a7c15ULL) >> (64 - ID_BITS),
                                 .tuple = *tuple,
                                 .start_ns = time_ns};
    snprintf(flow->interface, sizeof flow->interface, "%s", interface);
    for (u32 side = 0; side < 2 && handshake_flags(record) == (TCP_SYN | TCP_ACK); side++) {
        memcpy(flow->tuple.addresses[side], tuple->addresses[!side], 16);
        flow->tuple.ports[side] = tuple->ports[!side];
    }
    return flow;
}

u32 flow_record_side(const struct flow_record *flow, const struct flow_tuple *tuple) {
    return tuple->ports[0] != flow->tuple.ports[0] ||
           memcmp(tuple->addresses[0], flow->tuple.addresses[0], 16) != 0;
}

static bool is_closed(const struct flow_record *flow) {
    return (flow->tcp_flags[0] | flow->tcp_flags[1]) & TCP_RST ||
           flow->tcp_flags[0] & flow->tcp_flags[1] & TCP_FIN;
}

static bool is_answered(const struct flow_record *flow) {
    return flow->has_spoken[0] && flow->has_spoken[1];
}

bool flow_record_is_outdated(const struct flow_record *flow, const struct tap_record *record) {
    return is_closed(flow) && handshake_flags(record) == TCP_SYN;
}

void flow_record_count(struct flow_record *flow, const struct tap_record *record, u32 side,
                       u64 now_ns) {
    static const u32 timeouts_s[TIMED_QUEUES] = {30, 300, 60, 600}; // Suricata's usual ones
    const struct event *event = record->noted.event;
    const struct headers *headers = record_inner_headers(record);
    flow->packets[side]++;
    flow->has_spoken[side] |= headers->protocol == flow->tuple.protocol;
    flow->bytes[side] +=
        event->tunnel.kind ? headers->end - headers->l3 : record->head->wire_length;
    flow->tcp_flags[side] |= headers->flags & HAS_TCP_FLAGS ? headers->tcp_flags : 0;
    flow->end_ns = later_of(flow->end_ns, record->head->time_ns);
    flow->item.queue =
        2 * (flow->tuple.protocol == PROTOCOL_TCP) + (is_answered(flow) && !is_closed(flow));
    flow->item.due_ns = now_ns + timeouts_s[flow->item.queue] * NS_PER_S;
}

const char *flow_record_state(const struct flow_record *flow) {
    if (is_closed(flow))
        return "closed";
    return is_answered(flow) ? "established" : "new";
}
