#include "daemon/replay/verdict_line.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/threads.h"
#include "daemon/ports/plain/host_end.h"
#include "daemon/program/names.h"

enum { RECORD_SLOTS = 4096, NOTE_BYTES = 8 << 20 };

bool verdict_printer_create(struct verdict_printer *printer, const struct spec *spec,
                            struct wiring *wiring, struct error *error) {
    *printer = (struct verdict_printer){spec};
    printer->records = host_ring_create(wiring, RECORD_SLOTS, sizeof(struct event), error);
    printer->notes = host_ring_create(wiring, NOTE_BYTES, 1, error);
    wiring->plans[0].events = (struct event_rings){printer->records, printer->notes};
    return printer->records.slots && printer->notes.slots;
}

// Jansson refuses bytes that are not UTF-8, and would round the time. Here such a byte becomes the
// character of that number, and only printable ASCII is ever written.
static void print_string(const u8 *bytes, size_t length, FILE *out) {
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

static void print_field(const char *prefix, const char *key, const char *text, FILE *out) {
    fprintf(out, ", \"%s%s\": ", prefix, key);
    if (text)
        print_string((const u8 *)text, strlen(text), out);
    else
        fputs("null", out);
}

static void print_addresses(const struct event *event, FILE *out) {
    const struct headers *headers = &event->packet.headers;
    if (headers->tags)
        fprintf(out, ", \"vlan\": %u", headers->vlan);
    if (headers->flags & HAS_ADDRESSES) {
        char text[INET6_ADDRSTRLEN];
        int family = headers->ip_version == 4 ? AF_INET : AF_INET6;
        print_field("", "src", inet_ntop(family, event->src, text, sizeof text), out);
        print_field("", "dst", inet_ntop(family, event->dst, text, sizeof text), out);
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
    if (packet->outcome.verdict == VERDICT_RESPOND)
        print_field("", "reply", reply_names[packet->reply], out);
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

static u32 copy_note_bytes(const struct ring *notes, u32 at, void *into, size_t length) {
    for (size_t i = 0; i < length; i++)
        ((u8 *)into)[i] = ((const u8 *)notes->slots)[at++ & notes->mask];
    return at;
}

static void print_request(const struct ring *notes, u32 at, FILE *out) {
    static const char *const keys[NOTE_FIELDS] = {"method", "host", "uri"};
    struct note note;
    at = copy_note_bytes(notes, at, &note, sizeof note);
    for (u32 i = 0; i < NOTE_FIELDS; i++) {
        u8 bytes[NOTE_FIELD_MAX_BYTES];
        if (note.lengths[i] == NOTE_FIELD_ABSENT)
            continue;
        at = copy_note_bytes(notes, at, bytes, note.lengths[i]);
        fprintf(out, "%s\"%s\": ", i ? ", " : "{", keys[i]);
        print_string(bytes, note.lengths[i], out);
    }
    fputc('}', out);
}

static void print_server_name(const struct ring *notes, u32 at, FILE *out) {
    struct note note;
    u8 bytes[NOTE_FIELD_MAX_BYTES];
    at = copy_note_bytes(notes, at, &note, sizeof note);
    copy_note_bytes(notes, at, bytes, note.lengths[0]);
    fputs(", \"sni\": ", out);
    print_string(bytes, note.lengths[0], out);
}

// Notes are linked from the last to the first, and a stream has nothing after a server name.
static void print_notes(const struct ring *notes, const struct packet *packet, FILE *out) {
    u32 *starts = allocate(packet->note_count, sizeof *starts);
    u32 requests = 0;
    struct note note = {.previous = packet->last_note};
    for (u32 i = 0; i < packet->note_count; i++) {
        u32 start = note.previous;
        copy_note_bytes(notes, start, &note, sizeof note);
        if (note.kind == NOTE_HTTP_REQUEST)
            starts[requests++] = start;
        else if (i == 0)
            print_server_name(notes, start, out);
    }
    for (u32 i = requests; i-- > 0;) {
        fputs(i + 1 < requests ? ", " : ", \"requests\": [", out);
        print_request(notes, starts[i], out);
        fputs(i ? "" : "]", out);
    }
    free(starts);
}

static void print_event(struct verdict_printer *printer, const struct event *event, FILE *out) {
    const struct packet *packet = &event->packet;
    fprintf(out, "{\"frame\": %llu, \"time\": %llu.%09llu", ++printer->frames,
            packet->time_ns / NS_PER_S, packet->time_ns % NS_PER_S);
    print_field("", "port", printer->spec->ports[packet->port].name, out);
    fprintf(out, ", \"length\": %u", packet->length);
    if (packet_truncated(packet))
        fputs(", \"truncated\": true", out);
    print_addresses(event, out);
    print_decision(printer->spec, packet, out);
    if (packet->headers.defect)
        print_field("", "malformed", reason_names[packet->headers.defect], out);
    if (packet->ip_checksum)
        fprintf(out, ", \"checksum\": {\"ip\": \"%s\", \"l4\": \"%s\"}",
                checksum_status_names[packet->ip_checksum],
                checksum_status_names[packet->l4_checksum]);
    if (packet->note_count)
        print_notes(&printer->notes, packet, out);
    fputs(packet->notes_lost ? ", \"requests_omitted\": true}\n" : "}\n", out);
}

u32 verdict_printer_take(struct verdict_printer *printer, FILE *out) {
    u32 count = ring_filled(&printer->records);
    if (!count)
        return 0;
    for (u32 i = 0; i < count; i++)
        print_event(printer, RING_SLOT(&printer->records, struct event, i), out);
    // Batches are published whole, so the last event ends one.
    u32 notes_end = RING_SLOT(&printer->records, struct event, count - 1)->notes_end;
    host_consume(&printer->notes, notes_end - printer->notes.next);
    host_consume(&printer->records, count);
    return count;
}
