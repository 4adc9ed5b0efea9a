#include "daemon/observe/event_json.h"

#include <arpa/inet.h>
#include <string.h>

#include "daemon/compile/names.h"
#include "daemon/compile/stage_type.h"
#include "gpuwire/rdma/connect.h"
#include "lib/threads.h"

// Jansson refuses bytes that are not UTF-8, and would round the time. Here such a byte becomes the
// character of that number, and only printable ASCII is ever written.
void print_string(const u8 *bytes, size_t length, FILE *out) {
    fputc_unlocked('"', out);
    while (length) {
        u32 code;
        size_t size = utf8_length(bytes, length, &code);
        if (code == '"' || code == '\\')
            fprintf(out, "\\%c", (int)code);
        else if (code >= ' ' && code < 0x7f)
            fputc_unlocked((int)code, out);
        else if (code < 0x10000)
            fprintf(out, "\\u%04x", code);
        else
            fprintf(out, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
        bytes += size ? size : 1;
        length -= size ? size : 1;
    }
    fputc_unlocked('"', out);
}

void print_field(const char *prefix, const char *key, const char *text, FILE *out) {
    fprintf(out, ", \"%s%s\": ", prefix, key);
    if (text)
        print_string((const u8 *)text, strlen(text), out);
    else
        fputs("null", out);
}

static void print_addresses(const struct headers *headers, const u8 *src, const u8 *dst,
                            FILE *out) {
    if (headers->tags)
        fprintf(out, ", \"vlan\": %u", headers->vlan);
    if (headers->flags & HAS_ADDRESSES) {
        char text[INET6_ADDRSTRLEN];
        int family = headers->ip_version == 4 ? AF_INET : AF_INET6;
        print_field("", "src", inet_ntop(family, src, text, sizeof text), out);
        print_field("", "dst", inet_ntop(family, dst, text, sizeof text), out);
    } else if (headers->flags & HAS_ETHERTYPE) {
        fprintf(out, ", \"ethertype\": \"0x%04x\"", headers->ethertype);
    }
    if (headers->flags & HAS_PROTOCOL && protocol_name(headers->protocol))
        print_field("", "protocol", protocol_name(headers->protocol), out);
    else if (headers->flags & HAS_PROTOCOL)
        fprintf(out, ", \"protocol\": \"%u\"", headers->protocol);
    if (headers->flags & HAS_PORTS)
        fprintf(out, ", \"src_port\": %u, \"dst_port\": %u", headers->src_port, headers->dst_port);
    if (headers->flags & IS_FRAGMENT)
        fputs(", \"fragment\": true", out);
}

const char *tunnel_name(u32 kind) {
#define X(constant, name) [TUNNEL_##constant] = (name),
    static const char *const names[TUNNEL_END] = {TUNNELS(X)};
#undef X
    return names[kind];
}

static void print_tunnel(const struct event *event, FILE *out) {
    print_field("", "tunnel", tunnel_name(event->tunnel.kind), out);
    if (event->tunnel.has_id)
        fprintf(out, ", \"tunnel_id\": %u", event->tunnel.id);
    fprintf(out, ", \"inner\": {\"offset\": %u", event->tunnel.start);
    print_addresses(&event->inner, event->inner_src, event->inner_dst, out);
    fputc('}', out);
}

static const char *reply_name(u32 reply) {
    if (reply == REPLY_NXDOMAIN)
        return "nxdomain";
    return reply == REPLY_NODATA ? "nodata" : reply_names[reply];
}

static void print_cause(const struct pipeline_names *pipeline, const char *prefix,
                        struct outcome outcome, FILE *out) {
    if (outcome.stage)
        print_field(prefix, "stage", pipeline->stages[outcome.stage - 1].label, out);
    if (outcome.reason)
        print_field(prefix, "reason", reason_names[outcome.reason], out);
    if (outcome.stage && outcome.rule)
        print_field(prefix, "rule", pipeline->stages[outcome.stage - 1].rules[outcome.rule - 1],
                    out);
}

static void print_decision(const struct spec *spec, const struct packet *packet, FILE *out) {
    const struct pipeline_names *pipeline =
        packet->pipeline == NO_PIPELINE ? NULL : &spec->pipelines[packet->pipeline];
    print_field("", "pipeline", pipeline ? pipeline->name : NULL, out);
    print_field("", "verdict", verdict_names[packet->outcome.verdict], out);
    if (!pipeline)
        return;
    print_cause(pipeline, "", packet->outcome, out);
    if (packet->outcome.verdict == VERDICT_FORWARD)
        print_field("", "to", spec->ports[packet->egress].name, out);
    if (packet->reply == REPLY_RDMA)
        print_field("", "rdma", gw_rdma_result_name(packet->rdma_result), out);
    else if (packet->outcome.verdict == VERDICT_RESPOND)
        print_field("", "reply", reply_name(packet->reply), out);
    if (packet->send_time_ns)
        fprintf(out, ", \"send_time\": %llu.%09llu", packet->send_time_ns / NS_PER_S,
                packet->send_time_ns % NS_PER_S);
    if (packet->resets)
        fputs(", \"reset\": true", out);
    if (packet->would.verdict) {
        print_field("", "would", verdict_names[packet->would.verdict], out);
        print_cause(pipeline, "would_", packet->would, out);
    }
}

static void print_request(const struct note *note, FILE *out) {
    static const char *const keys[NOTE_FIELDS] = {"method", "host", "uri"};
    for (u32 i = 0; i < NOTE_FIELDS; i++) {
        struct text field = note_field(note, i);
        if (!field.bytes)
            continue;
        fprintf(out, "%s\"%s\": ", i ? ", " : "{", keys[i]);
        print_string(field.bytes, field.length, out);
    }
    fputc('}', out);
}

// RFC 3597 section 5 has the form for a type without a name.
void print_query_type(const struct note *note, FILE *out) {
    const u8 *bytes = note_field(note, 1).bytes;
    u32 type = bytes ? (u32)bytes[0] << 8 | bytes[1] : 0;
    if (dns_type_name(type))
        fputs(dns_type_name(type), out);
    else
        fprintf(out, "TYPE%u", type);
}

static void print_queries(const struct noted_event *noted, FILE *out) {
    u32 queries = 0;
    FOR_EACH_NOTE (noted, note, NOTE_DNS_QUERY) {
        fputs(queries++ ? ", {\"name\": " : ", \"queries\": [{\"name\": ", out);
        print_string(note_field(note, 0).bytes, note->lengths[0], out);
        fputs(", \"type\": \"", out);
        print_query_type(note, out);
        fputs("\"}", out);
    }
    fputs(queries ? "]" : "", out);
}

static void print_notes(const struct noted_event *noted, FILE *out) {
    const struct note *name = NULL;
    u32 requests = 0;
    FOR_EACH_NOTE (noted, note, NOTE_SERVER_NAME)
        name = note_field(note, 0).bytes ? note : name;
    if (name) {
        fputs(", \"sni\": ", out);
        print_string(note_field(name, 0).bytes, name->lengths[0], out);
    }
    FOR_EACH_NOTE (noted, note, NOTE_HTTP_REQUEST) {
        fputs(requests++ ? ", " : ", \"requests\": [", out);
        print_request(note, out);
    }
    fputs(requests ? "]" : "", out);
    print_queries(noted, out);
    fputs(noted->event->packet.notes_lost ? ", \"requests_omitted\": true" : "", out);
}

static void print_arrival(const struct spec *spec, const struct event *event, FILE *out) {
    const struct packet *packet = &event->packet;
    fprintf(out, "\"time\": %llu.%09llu", packet->time_ns / NS_PER_S, packet->time_ns % NS_PER_S);
    print_field("", "port", spec->ports[packet->port].name, out);
    fprintf(out, ", \"length\": %u", packet->length);
    if (packet_truncated(packet))
        fputs(", \"truncated\": true", out);
    print_addresses(&packet->headers, event->src, event->dst, out);
    if (event->tunnel.kind)
        print_tunnel(event, out);
}

void print_verdict_line(const struct spec *spec, const struct noted_event *noted, u64 frame,
                        FILE *out) {
    const struct packet *packet = &noted->event->packet;
    fprintf(out, "{\"frame\": %llu, ", frame);
    print_arrival(spec, noted->event, out);
    print_decision(spec, packet, out);
    if (packet->headers.defect)
        print_field("", "malformed", reason_names[packet->headers.defect], out);
    if (packet->ip_checksum)
        fprintf(out, ", \"checksum\": {\"ip\": \"%s\", \"l4\": \"%s\"}",
                checksum_status_names[packet->ip_checksum],
                checksum_status_names[packet->l4_checksum]);
    print_notes(noted, out);
    fputs("}\n", out);
}

void print_audit_line(const struct spec *spec, const struct noted_event *noted,
                      const struct finding *finding, FILE *out) {
    const struct packet *packet = &noted->event->packet;
    const struct pipeline_names *pipeline =
        packet->pipeline == NO_PIPELINE ? NULL : &spec->pipelines[packet->pipeline];
    fputc('{', out);
    print_arrival(spec, noted->event, out);
    print_field("", "pipeline", pipeline ? pipeline->name : NULL, out);
    print_field("", "stage", finding->stage, out);
    print_field("", "rule", finding->rule, out);
    if (finding->outcome.reason)
        print_field("", "reason", reason_names[finding->outcome.reason], out);
    if (finding->cause)
        print_field("", "cause", finding->cause, out);
    if (finding->entry.text) {
        print_field("", "entry", finding->entry.text, out);
        print_field("", "list", finding->entry.file, out);
        fprintf(out, ", \"line\": %u", finding->entry.line);
    }
    print_field("", "action", finding->action_name, out);
    fprintf(out, ", \"enforced\": %s", finding->enforced ? "true" : "false");
    print_field("", "verdict", verdict_names[packet->outcome.verdict], out);
    print_notes(noted, out);
}

void print_audit_line_end(u32 hits, u64 until_ns, FILE *out) {
    fprintf(out, ", \"hits\": %u", hits);
    if (until_ns)
        fprintf(out, ", \"until\": %llu.%09llu", until_ns / NS_PER_S, until_ns % NS_PER_S);
    fputs("}\n", out);
}
