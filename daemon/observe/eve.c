#include "daemon/observe/eve.h"

#include <time.h>

#include "daemon/compile/names.h"
#include "daemon/compile/stage_type.h"
#include "daemon/observe/event_json.h"
#include "daemon/observe/noted_request.h"
#include "kernels/net/quic_packet.h"
#include "lib/threads.h"

static const char *boolean(bool value) {
    return value ? "true" : "false";
}

static void print_text(const char *key, struct text text, FILE *out) {
    fprintf(out, ", \"%s\": ", key);
    print_string(text.bytes, text.length, out);
}

static void print_time(u64 time_ns, FILE *out) {
    char date[32] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){(time_t)(time_ns / NS_PER_S)}, &parts))
        strftime(date, sizeof date, "%FT%T", &parts);
    fprintf(out, "\"%s.%06llu+0000\"", date, time_ns % NS_PER_S / NS_PER_US);
}

static void print_protocol(u32 protocol, FILE *out) {
    static const char *const names[256] = {[1] = "ICMP", [2] = "IGMP",       [6] = "TCP",
                                           [17] = "UDP", [47] = "GRE",       [50] = "ESP",
                                           [51] = "AH",  [58] = "IPv6-ICMP", [132] = "SCTP"};
    if (names[protocol])
        print_field("", "proto", names[protocol], out);
    else
        fprintf(out, ", \"proto\": \"%03u\"", protocol);
}

static void print_address(const char *key, u32 ip_version, const u8 *address, FILE *out) {
    fprintf(out, "\"%s\": \"", key);
    if (ip_version == 4)
        fprintf(out, "%u.%u.%u.%u", address[0], address[1], address[2], address[3]);
    for (u32 i = 0; ip_version == 6 && i < 16; i += 2) // in full, as Suricata writes it
        fprintf(out, i ? ":%04x" : "%04x", frame_u16(address, i));
    fputc('"', out);
}

static void print_ends(const struct flow_tuple *tuple, FILE *out) {
    print_address("src_ip", tuple->ip_version, tuple->addresses[0], out);
    fputs(", ", out);
    print_address("dest_ip", tuple->ip_version, tuple->addresses[1], out);
    if (tuple->has_ports)
        fprintf(out, ", \"src_port\": %u, \"dest_port\": %u", tuple->ports[0], tuple->ports[1]);
    print_protocol(tuple->protocol, out);
}

static void print_start(u64 time_ns, const char *type, const char *interface,
                        const struct flow_tuple *tuple, const struct flow_record *flow, FILE *out) {
    fputs("{\"timestamp\": ", out);
    print_time(time_ns, out);
    if (flow)
        fprintf(out, ", \"flow_id\": %llu", flow->id);
    print_field("", "in_iface", interface, out);
    print_field("", "event_type", type, out);
    for (u32 i = 0; i < MOST_EVE_VLANS && tuple->vlans[i]; i++)
        fprintf(out, i ? ", %u" : ", \"vlan\": [%u", tuple->vlans[i]);
    fputs(tuple->vlans[0] ? "]" : "", out);
    if (!tuple->ip_version)
        return;
    fputs(", ", out);
    print_ends(tuple, out);
    if (tuple->has_icmp)
        fprintf(out, ", \"icmp_type\": %u, \"icmp_code\": %u", tuple->icmp_type, tuple->icmp_code);
}

static void print_packet_start(const struct eve_packet *packet, enum audit_event event, FILE *out) {
    print_start(packet->record->head->time_ns, audit_event_names[event], packet->interface,
                &packet->tuple, packet->flow, out);
}

// Returns NULL if the record's part of the frame ends before those bytes do.
static const u8 *frame_bytes(const struct eve_packet *packet, u32 offset, u32 count) {
    const struct frame *frame = &packet->record->frame;
    return offset + count <= frame->length ? frame->bytes + offset : NULL;
}

static void print_host(struct text authority, FILE *out) {
    struct text host = name_of_host(authority);
    bool is_bracketed = authority.bytes[0] == '[' && host.length + 2 <= authority.length;
    print_text("hostname", is_bracketed ? text_before(authority, host.length + 2) : host, out);
    struct text rest = text_from(authority, host.bytes + host.length - authority.bytes);
    u64 port;
    if (text_find(rest, ':') < rest.length && http_read_number(text_after_last(rest, ':'), &port) &&
        port <= 0xffff)
        fprintf(out, ", \"http_port\": %llu", port);
}

static void print_http(struct noted_request request, FILE *out) {
    static const char *const headers[][2] = {
        {"user-agent", "http_user_agent"}, {"x-forwarded-for", "xff"}, {"referer", "http_refer"}};
    fputs(", \"http\": {\"http_method\": ", out);
    print_string(request.method.bytes, request.method.length, out);
    print_text("url", request.target, out);
    if (request.authority.length)
        print_host(request.authority, out);
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        struct text lines = request.lines;
        struct text value;
        if (take_header(&lines, headers[i][0], &value))
            print_text(headers[i][1], value, out);
    }
    if (request.version.length)
        print_text("protocol", request.version, out);
    fputc('}', out);
}

static void print_query(const struct note *query, FILE *out) {
    const u8 *header = note_text(query, 2).bytes;
    fprintf(out, "\"type\": \"query\", \"id\": %u, \"opcode\": %u", frame_u16(header, 0),
            header[2] >> 3 & 15);
    print_text("rrname", note_text(query, 0), out);
    fputs(", \"rrtype\": \"", out);
    print_query_type(query, out);
    fputc('"', out);
}

static void print_hello(const struct eve_packet *packet, const struct note *hello, FILE *out) {
    struct text name = note_field(hello, 0);
    bool is_quic = eve_event_of(packet, hello) == AUDIT_QUIC;
    const struct headers *headers = record_inner_headers(packet->record);
    const u8 *header =
        is_quic && headers->flags & HAS_L4_HEADER ? frame_bytes(packet, headers->payload, 5) : NULL;
    fprintf(out, ", \"%s\": {", is_quic ? "quic" : "tls");
    if (header && quic_version_of(text_of(header, 5)) == QUIC_V2)
        fputs("\"version\": \"v2\"", out);
    else if (header)
        fprintf(out, "\"version\": \"%x\"", frame_u32(header, 1));
    if (name.bytes) {
        fputs(header ? ", \"sni\": " : "\"sni\": ", out);
        print_string(name.bytes, name.length, out);
    }
    fputc('}', out);
}

enum audit_event eve_event_of(const struct eve_packet *packet, const struct note *message) {
    if (message->kind == NOTE_SERVER_NAME)
        return packet->tuple.protocol == PROTOCOL_UDP ? AUDIT_QUIC : AUDIT_TLS;
    return message->kind == NOTE_HTTP_REQUEST ? AUDIT_HTTP : AUDIT_DNS;
}

// Only HTTP/2 has header lines without a version.
const char *eve_protocol_of(const struct eve_packet *packet, const struct note *message) {
    struct noted_request request = {0};
    if (message->kind == NOTE_HTTP_REQUEST)
        request = noted_request_of(&packet->record->noted, message);
    return request.lines.length && !request.version.length
               ? "http2"
               : audit_event_names[eve_event_of(packet, message)];
}

// An alert has its query in a list.
static void print_message(const struct eve_packet *packet, const struct note *message,
                          bool in_alert, FILE *out) {
    if (message->kind == NOTE_HTTP_REQUEST) {
        print_http(noted_request_of(&packet->record->noted, message), out);
    } else if (message->kind == NOTE_SERVER_NAME) {
        print_hello(packet, message, out);
    } else {
        fprintf(out, ", \"dns\": {\"version\": 2, %s", in_alert ? "\"query\": [{" : "");
        print_query(message, out);
        fputs(in_alert ? "}]}" : "}", out);
    }
}

void eve_print_message(const struct eve_packet *packet, const struct note *message, FILE *out) {
    print_packet_start(packet, eve_event_of(packet, message), out);
    print_message(packet, message, false, out);
    fputs("}\n", out);
}

// Prints what EVE has no field for: as members with lists, or else as objects of one member.
static void print_details(const struct eve_packet *packet, const struct finding *finding,
                          bool as_members, FILE *out) {
    u32 pipeline = packet->record->noted.event->packet.pipeline;
    char line[16];
    snprintf(line, sizeof line, "%u", finding->entry.line);
    const char *const details[][2] = {
        {"action", finding->action_name},
        {"pipeline", pipeline == NO_PIPELINE ? NULL : packet->spec->pipelines[pipeline].name},
        {"stage", finding->stage},
        {"rule", finding->rule},
        {"cause", finding->cause},
        {"entry", finding->entry.text},
        {"list", finding->entry.file},
        {"line", finding->entry.text ? line : NULL}};
    for (size_t i = 0; i < COUNT_OF(details); i++) {
        if (!details[i][1])
            continue;
        fprintf(out, as_members ? "%s\"%s\": [" : "%s{\"%s\": ", i ? ", " : "", details[i][0]);
        print_string((const u8 *)details[i][1], strlen(details[i][1]), out);
        fputc(as_members ? ']' : '}', out);
    }
}

static void print_alert(const struct eve_packet *packet, const struct finding *finding, FILE *out) {
    enum { SEVERITY_OF_DROPS = 2, SEVERITY_OF_OTHERS = 3 };
    bool drops = action_drops(finding->action);
    fprintf(out, ", \"alert\": {\"action\": \"%s\", \"gid\": 1, \"signature_id\": %u, \"rev\": 1",
            drops && finding->enforced ? "blocked" : "allowed", finding->rule_id >> 1);
    print_field("", "signature", finding->rule, out);
    fprintf(out, ", \"category\": \"\", \"severity\": %d, \"metadata\": {",
            drops ? SEVERITY_OF_DROPS : SEVERITY_OF_OTHERS);
    print_details(packet, finding, true, out);
    fputs("}}", out);
    if (finding->message)
        print_message(packet, finding->message, true, out);
    if (packet->flow && packet->flow->app_protocol)
        print_field("", "app_proto", packet->flow->app_protocol, out);
}

static const char *const tcp_flag_names[] = {"fin", "syn", "rst", "psh",
                                             "ack", "urg", "ecn", "cwr"};

static void print_dropped_headers(const struct eve_packet *packet, FILE *out) {
    enum { FLAGS_IN_A_DROP = 6 };
    const struct headers *headers = record_inner_headers(packet->record);
    const u8 *ipv4 =
        packet->tuple.ip_version == 4 ? frame_bytes(packet, headers->l3, IPV4_BYTES) : NULL;
    const u8 *ipv6 =
        packet->tuple.ip_version == 6 ? frame_bytes(packet, headers->l3, IPV6_BYTES) : NULL;
    const u8 *l4 = headers->flags & HAS_L4_HEADER
                       ? frame_bytes(packet, headers->l4,
                                     headers->protocol == PROTOCOL_TCP ? TCP_BYTES : UDP_BYTES)
                       : NULL;
    if (ipv4)
        fprintf(out, ", \"len\": %u, \"tos\": %u, \"ttl\": %u, \"ipid\": %u", frame_u16(ipv4, 2),
                ipv4[1], ipv4[8], frame_u16(ipv4, 4));
    if (ipv6)
        fprintf(out, ", \"len\": %u, \"tc\": %u, \"hoplimit\": %u, \"flowlbl\": %u",
                frame_u16(ipv6, 4), frame_u32(ipv6, 0) >> 20 & 0xff, ipv6[7],
                frame_u32(ipv6, 0) & 0xfffff);
    if (l4 && headers->protocol == PROTOCOL_UDP)
        fprintf(out, ", \"udplen\": %u", frame_u16(l4, 4));
    if (!l4 || headers->protocol != PROTOCOL_TCP)
        return;
    fprintf(out, ", \"tcpseq\": %u, \"tcpack\": %u, \"tcpwin\": %u", frame_u32(l4, 4),
            frame_u32(l4, 8), frame_u16(l4, 14));
    for (u32 i = 0; i < FLAGS_IN_A_DROP; i++)
        fprintf(out, ", \"%s\": %s", tcp_flag_names[i], boolean(l4[13] >> i & 1));
}

static void print_tunnel(const struct event *event, FILE *out) {
    const struct headers *headers = &event->packet.headers;
    struct flow_tuple outer = {.ports = {headers->src_port, headers->dst_port},
                               .ip_version = headers->ip_version,
                               .protocol = headers->protocol,
                               .has_ports = headers->flags & HAS_PORTS};
    memcpy(outer.addresses[0], event->src, sizeof event->src);
    memcpy(outer.addresses[1], event->dst, sizeof event->dst);
    fputs(", \"tunnel\": {", out);
    print_ends(&outer, out);
    fputc('}', out);
}

void eve_print_finding(const struct eve_packet *packet, const struct finding *finding, FILE *out) {
    const struct event *event = packet->record->noted.event;
    bool is_drop = finding->outcome.reason;
    print_packet_start(packet, is_drop ? AUDIT_DROP : AUDIT_ALERT, out);
    if (packet->flow)
        print_field("", "direction", packet->side ? "to_client" : "to_server", out);
    if (event->tunnel.kind)
        print_tunnel(event, out);
    if (is_drop) {
        fprintf(out, ", \"drop\": {\"reason\": \"%s\"", reason_names[finding->outcome.reason]);
        print_dropped_headers(packet, out);
        fputc('}', out);
    } else {
        print_alert(packet, finding, out);
    }
    fprintf(out, ", \"verdict\": {\"action\": \"%s\"}, \"metadata\": {",
            event->packet.outcome.verdict == VERDICT_DROP ? "drop" : "alert");
    if (is_drop) {
        fputs("\"pktvars\": [", out);
        print_details(packet, finding, false, out);
        fputs("], ", out);
    }
}

void eve_print_finding_end(u32 hits, FILE *out) {
    fprintf(out, "\"flowints\": {\"hits\": %u}}}\n", hits);
}

void eve_print_flow(const struct flow_record *flow, const char *reason, FILE *out) {
    print_start(flow->end_ns, "flow", flow->interface, &flow->tuple, flow, out);
    if (flow->app_protocol)
        print_field("", "app_proto", flow->app_protocol, out);
    fprintf(out,
            ", \"flow\": {\"pkts_toserver\": %llu, \"pkts_toclient\": %llu, \"bytes_toserver\": "
            "%llu, \"bytes_toclient\": %llu, \"start\": ",
            flow->packets[0], flow->packets[1], flow->bytes[0], flow->bytes[1]);
    print_time(flow->start_ns, out);
    fputs(", \"end\": ", out);
    print_time(flow->end_ns, out);
    fprintf(out, ", \"age\": %llu, \"state\": \"%s\", \"reason\": \"%s\", \"alerted\": %s}",
            flow->end_ns / NS_PER_S - flow->start_ns / NS_PER_S, flow_record_state(flow), reason,
            boolean(flow->alerted));
    if (flow->tuple.protocol == PROTOCOL_TCP) {
        u32 flags = flow->tcp_flags[0] | flow->tcp_flags[1];
        fprintf(out,
                ", \"tcp\": {\"tcp_flags\": \"%02x\", \"tcp_flags_ts\": \"%02x\", "
                "\"tcp_flags_tc\": \"%02x\"",
                flags, flow->tcp_flags[0], flow->tcp_flags[1]);
        for (; flags; flags &= flags - 1)
            fprintf(out, ", \"%s\": true", tcp_flag_names[lowest_bit(flags)]);
        fputc('}', out);
    }
    fputs("}\n", out);
}
