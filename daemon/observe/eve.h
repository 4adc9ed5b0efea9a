// Events as lines of Suricata's EVE JSON.
#pragma once

#include <stdio.h>

#include "daemon/observe/findings.h"
#include "daemon/observe/flow_records.h"

struct eve_packet {
    const struct spec *spec;
    const struct tap_record *record;
    const char *interface;
    struct flow_tuple tuple;
    const struct flow_record *flow; // NULL unless IP
    u32 side;
};

// The kind of event that a message gives.
enum audit_event eve_event_of(const struct eve_packet *packet, const struct note *message);
// And the `app_proto` of its flow.
const char *eve_protocol_of(const struct eve_packet *packet, const struct note *message);

void eve_print_message(const struct eve_packet *packet, const struct note *message, FILE *out);

// An alert or a drop comes in two parts, since its repeats are counted after it is printed.
void eve_print_finding(const struct eve_packet *packet, const struct finding *finding, FILE *out);
void eve_print_finding_end(u32 hits, FILE *out);

// `reason` is "timeout", "shutdown", "forced" or "tcp_reuse".
void eve_print_flow(const struct flow_record *flow, const char *reason, FILE *out);
