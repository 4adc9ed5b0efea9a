// Counts a packet once its fate is known.
#pragma once

#include "kernels/respond/reply.h"
#include "kernels/stages/stage.h"

DEVICE void count_packet(const struct stage_context *context, const struct packet *packet) {
    const struct program *program = context->program;
    u64 *counters = context->counters;
    u64 *ingress = counters + program->ports[packet->port].counters;
    lanes_count(&ingress[PORT_RECEIVED], 1);
    lanes_count(&ingress[PORT_RECEIVED_BYTES], packet->length);
    if (packet->pipeline != NO_PIPELINE)
        lanes_count(&counters[program->pipelines[packet->pipeline].counter], 1);
    if (packet->held) // its fate is counted when it leaves its line
        return;
    lanes_count(&counters[COUNTER_VERDICTS + packet->outcome.verdict - 1], 1);
    if (packet->resets & RESET_SENDER)
        lanes_count(&ingress[PORT_RESETS], 1);
    if (packet->resets & RESET_RECEIVER)
        lanes_count(&counters[program->ports[packet->egress].counters + PORT_RESETS], 1);
    if (packet->outcome.verdict == VERDICT_UNMATCHED) {
        lanes_count(&ingress[PORT_UNMATCHED], 1);
    } else if (packet->outcome.verdict == VERDICT_DROP) {
        lanes_count(&counters[COUNTER_REASONS + packet->outcome.reason - 1], 1);
    } else {
        u64 *egress = counters + program->ports[packet->egress].counters;
        lanes_count(&egress[PORT_SENT], 1);
        bool responded = packet->outcome.verdict == VERDICT_RESPOND;
        lanes_count(&egress[PORT_SENT_BYTES],
                    responded ? reply_bytes(program, packet) : packet->length);
    }
}
