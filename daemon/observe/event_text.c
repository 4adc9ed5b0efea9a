#include "daemon/observe/event_text.h"

#include <arpa/inet.h>
#include <time.h>

#include "daemon/compile/names.h"
#include "daemon/compile/stage_type.h"
#include "daemon/observe/event_json.h"
#include "lib/threads.h"

static void print_end(const struct headers *headers, const u8 *address, u32 port, FILE *out) {
    char text[INET6_ADDRSTRLEN];
    inet_ntop(headers->ip_version == 4 ? AF_INET : AF_INET6, address, text, sizeof text);
    if (headers->flags & HAS_PORTS)
        fprintf(out, headers->ip_version == 4 ? "%s:%u" : "[%s]:%u", text, port);
    else
        fputs(text, out);
}

void print_packet_line(const struct spec *spec, const struct event *event, FILE *out) {
    const struct packet *packet = &event->packet;
    const struct headers *headers = &packet->headers;
    time_t seconds = (time_t)(packet->time_ns / NS_PER_S);
    struct tm time = {0};
    localtime_r(&seconds, &time);
    fprintf(out, "%02d:%02d:%02d.%06llu %s ", time.tm_hour, time.tm_min, time.tm_sec,
            packet->time_ns % NS_PER_S / NS_PER_US, spec->ports[packet->port].name);
    if (headers->tags)
        fprintf(out, "vlan %u ", headers->vlan);
    if (headers->flags & HAS_PROTOCOL && protocol_name(headers->protocol))
        fprintf(out, "%s ", protocol_name(headers->protocol));
    else if (headers->flags & HAS_PROTOCOL)
        fprintf(out, "protocol %u ", headers->protocol);
    if (headers->flags & HAS_ADDRESSES) {
        print_end(headers, event->src, headers->src_port, out);
        fputs(" > ", out);
        print_end(headers, event->dst, headers->dst_port, out);
        fputs(headers->flags & IS_FRAGMENT ? ", fragment, " : ", ", out);
    } else if (headers->flags & HAS_ETHERTYPE) {
        fprintf(out, "ethertype 0x%04x, ", headers->ethertype);
    }
    if (event->tunnel.kind && event->inner.flags & HAS_ADDRESSES) {
        fprintf(out, "%s with ", tunnel_name(event->tunnel.kind));
        print_end(&event->inner, event->inner_src, event->inner.src_port, out);
        fputs(" > ", out);
        print_end(&event->inner, event->inner_dst, event->inner.dst_port, out);
        fputs(", ", out);
    }
    fprintf(out, "%u bytes: ", packet->length);
}

static void print_outcome(const struct pipeline_names *pipeline, struct outcome outcome,
                          FILE *out) {
    fputs(verdict_names[outcome.verdict], out);
    if (outcome.reason)
        fprintf(out, ", %s", reason_names[outcome.reason]);
    if (pipeline && outcome.stage && outcome.rule)
        fprintf(out, "%s%s", outcome.reason == REASON_RULE ? " " : ", rule ",
                pipeline->stages[outcome.stage - 1].rules[outcome.rule - 1]);
}

// Starts the next finding on a stage's line.
static FILE *finding(u32 *findings, FILE *out) {
    fputs((*findings)++ ? "; " : ": ", out);
    return out;
}

static void print_messages(const struct noted_event *noted, enum note_kind kind, u32 *findings,
                           FILE *out) {
    FOR_EACH_NOTE (noted, note, kind) {
        if (!note_field(note, 0).bytes)
            continue;
        fputs(kind == NOTE_HTTP_REQUEST ? "request" : "sni", finding(findings, out));
        for (u32 i = 0; i < NOTE_FIELDS; i++) {
            if (!note_field(note, i).bytes)
                continue;
            fputc(' ', out);
            print_string(note_field(note, i).bytes, note->lengths[i], out);
        }
    }
}

static void print_questions(const struct noted_event *noted, u32 *findings, FILE *out) {
    FOR_EACH_NOTE (noted, note, NOTE_DNS_QUERY) {
        fputs("query ", finding(findings, out));
        print_string(note_field(note, 0).bytes, note->lengths[0], out);
        fputc(' ', out);
        print_query_type(note, out);
    }
}

static void print_stage(const struct pipeline_names *names, u32 number, u32 kind,
                        const struct noted_event *noted, FILE *out) {
    const struct packet *packet = &noted->event->packet;
    const struct stage_names *stage = &names->stages[number - 1];
    u32 findings = 0;
    fprintf(out, "\n    %s/%s", names->name, stage->label);
    if (kind == STAGE_checksum && packet->ip_checksum)
        fprintf(finding(&findings, out), "ip %s, l4 %s", checksum_status_names[packet->ip_checksum],
                checksum_status_names[packet->l4_checksum]);
    if (kind == STAGE_http_filter || kind == STAGE_tls_filter)
        print_messages(noted, kind == STAGE_http_filter ? NOTE_HTTP_REQUEST : NOTE_SERVER_NAME,
                       &findings, out);
    if (kind == STAGE_dns_filter)
        print_questions(noted, &findings, out);
    FOR_EACH_NOTE (noted, note, NOTE_RULE_HIT) {
        struct rule_hit hit = note_hit(note);
        if (hit.stage == number)
            fprintf(finding(&findings, out), "hit %s (%s%s)", stage->rules[hit.rule - 1],
                    stage->actions[hit.rule - 1], hit.enforced ? "" : ", dry run");
    }
    if (packet->would.stage == number) {
        fputs("would ", finding(&findings, out));
        print_outcome(names, packet->would, out);
    }
    if (packet->outcome.stage == number)
        fputs(verdict_names[packet->outcome.verdict], finding(&findings, out));
}

// A drop that no stage made came either before all of them, or after.
static u32 stages_passed(const struct pipeline *pipeline, const struct packet *packet) {
    if (packet->outcome.stage)
        return packet->outcome.stage;
    u32 reason = packet->outcome.reason;
    bool before = reason == packet->headers.defect || reason == REASON_CONNECTION_BLOCKED ||
                  reason == REASON_ENGINE_FAILED;
    return before ? 0 : pipeline->stages.count;
}

void print_verdict_and_path(const struct spec *spec, const struct noted_event *noted, FILE *out) {
    const struct packet *packet = &noted->event->packet;
    if (packet->pipeline == NO_PIPELINE) {
        print_outcome(NULL, packet->outcome, out);
        return;
    }
    const struct pipeline_names *names = &spec->pipelines[packet->pipeline];
    print_outcome(names, packet->outcome, out);
    if (packet->outcome.verdict == VERDICT_FORWARD)
        fprintf(out, " to %s", spec->ports[packet->egress].name);
    if (packet->resets)
        fputs(", reset", out);

    const struct pipeline *pipeline = &spec->program->pipelines[packet->pipeline];
    const struct stage *stages = PROGRAM_AT(spec->program, struct stage, pipeline->stages.offset);
    u32 passed = stages_passed(pipeline, packet);
    if (!passed)
        fprintf(out, "\n    %s", names->name);
    for (u32 i = 0; i < passed; i++)
        print_stage(names, i + 1, stages[i].kind, noted, out);
}
