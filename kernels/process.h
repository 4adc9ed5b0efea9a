// Takes a packet from its bytes to its verdict: parse, choose the pipeline, run the stages.
#pragma once

#include "kernels/match.h"
#include "kernels/stages/all.h"

DEVICE u32 choose_pipeline(const struct program *program, const struct packet *packet) {
    const struct program_port *port = &program->ports[packet->port];
    for (u32 i = 0; i < port->pipeline_count; i++) {
        u32 match = program->pipelines[port->pipelines[i]].match;
        if (match_holds(program, match, packet->data, &packet->headers))
            return port->pipelines[i];
    }
    return NO_PIPELINE;
}

DEVICE void classify(const struct program *program, struct packet *packet) {
    packet_parse(packet);
    packet->pipeline = choose_pipeline(program, packet);
    if (packet->pipeline == NO_PIPELINE)
        packet->outcome.verdict = VERDICT_UNMATCHED;
    else if (packet->headers.defect && !program->pipelines[packet->pipeline].pass_malformed)
        packet_drop(packet, (enum reason)packet->headers.defect);
}

// Every lane of the team calls it. A pipeline's last stage always decides.
DEVICE void process_packet(const struct stage_context *context, struct packet *packet,
                           struct team team) {
    const struct program *program = context->program;
    if (team_leads(team) && !packet->outcome.verdict) // a queue may have dropped it
        classify(program, packet);
    for (u32 number = 1;; number++) {
        team_sync(team);
        bool decided = packet->outcome.verdict;
        team_sync(team); // all have read the verdict before the leader may set it
        if (decided)
            return;
        u32 stages = program->pipelines[packet->pipeline].stages.offset;
        struct stage_call call = {context, PROGRAM_AT(program, struct stage, stages) + number - 1,
                                  number, packet, team};
        stage_run(&call);
    }
}

DEVICE void count_packet(const struct stage_context *context, const struct packet *packet) {
    const struct program *program = context->program;
    u64 *counters = context->counters;
    u64 *ingress = counters + program->ports[packet->port].counters;
    lanes_count(&ingress[PORT_RECEIVED], 1);
    lanes_count(&ingress[PORT_RECEIVED_BYTES], packet->length);
    lanes_count(&counters[COUNTER_VERDICTS + packet->outcome.verdict - 1], 1);
    if (packet->pipeline != NO_PIPELINE)
        lanes_count(&counters[program->pipelines[packet->pipeline].counter], 1);
    if (packet->outcome.verdict == VERDICT_UNMATCHED) {
        lanes_count(&ingress[PORT_UNMATCHED], 1);
    } else if (packet->outcome.verdict == VERDICT_DROP) {
        lanes_count(&counters[COUNTER_REASONS + packet->outcome.reason - 1], 1);
    } else {
        u64 *egress = counters + program->ports[packet->egress].counters;
        lanes_count(&egress[PORT_SENT], 1);
        lanes_count(&egress[PORT_SENT_BYTES], packet->length);
    }
}
