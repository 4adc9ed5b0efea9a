// Counts a packet once its verdict is final.
#pragma once

#include "kernels/rules/stage.h"
#include "kernels/tx/generated.h"

DEVICE void count_packet(const struct stage_context *context, const struct packet *packet) {
    const struct program *program = context->program;
    u64 *counters = context->counters;
    u64 *ingress = counters + program->ports[packet->port].counters;
    counter_add(&ingress[PORT_RECEIVED], 1);
    counter_add(&ingress[PORT_RECEIVED_BYTES], packet->length);
    if (packet->pipeline != NO_PIPELINE)
        counter_add(&counters[program->pipelines[packet->pipeline].counter], 1);
    if (packet->timed_queue) // its verdict is counted when it leaves the timed queue
        return;
    counter_add(&counters[COUNTER_VERDICTS + packet->outcome.verdict - 1], 1);
    if (packet->resets & RESET_SENDER)
        counter_add(&ingress[PORT_RESETS], 1);
    if (packet->resets & RESET_RECEIVER)
        counter_add(&counters[program->ports[packet->egress].counters + PORT_RESETS], 1);
    if (packet->outcome.verdict == VERDICT_UNMATCHED) {
        counter_add(&ingress[PORT_UNMATCHED], 1);
    } else if (packet->outcome.verdict == VERDICT_DROP) {
        counter_add(&counters[COUNTER_REASONS + packet->outcome.reason - 1], 1);
    } else {
        u64 *egress = counters + program->ports[packet->egress].counters;
        counter_add(&egress[PORT_SENT], 1);
        bool replied = packet->outcome.verdict == VERDICT_RESPOND;
        counter_add(&egress[PORT_SENT_BYTES],
                    replied ? reply_bytes(program, packet) : packet->length);
    }
}
