// Counts packets once their verdicts are final.
#pragma once

#include "kernels/batch/slots.h"
#include "kernels/tx/generated.h"

DEVICE void count_received(const struct io *io, u32 port, u32 pipeline, u32 packets, u32 bytes) {
    u64 *ingress = io->counters + io->program->ports[port].counters;
    counter_add(&ingress[PORT_RECEIVED], packets);
    counter_add(&ingress[PORT_RECEIVED_BYTES], bytes);
    if (pipeline != NO_PIPELINE)
        counter_add(&io->counters[io->program->pipelines[pipeline].counter], packets);
}

DEVICE void count_verdicts(const struct io *io, u32 port, u32 egress, u32 verdict, u32 reason,
                           u32 packets, u32 sent_bytes) {
    const struct program_port *ports = io->program->ports;
    counter_add(&io->counters[COUNTER_VERDICTS + verdict - 1], packets);
    if (verdict == VERDICT_UNMATCHED) {
        counter_add(&io->counters[ports[port].counters + PORT_UNMATCHED], packets);
    } else if (verdict == VERDICT_DROP) {
        counter_add(&io->counters[COUNTER_REASONS + reason - 1], packets);
    } else if (verdict != VERDICT_DELIVER) {
        counter_add(&io->counters[ports[egress].counters + PORT_SENT], packets);
        counter_add(&io->counters[ports[egress].counters + PORT_SENT_BYTES], sent_bytes);
    }
}

DEVICE void count_packet(const struct io *io, const struct packet *packet) {
    const struct program_port *ports = io->program->ports;
    count_received(io, packet->port, packet->pipeline, 1, packet->length);
    if (packet->timed_queue) // its verdict is counted when it leaves the timed queue
        return;
    if (packet->resets & RESET_SENDER)
        counter_add(&io->counters[ports[packet->port].counters + PORT_RESETS], 1);
    if (packet->resets & RESET_RECEIVER)
        counter_add(&io->counters[ports[packet->egress].counters + PORT_RESETS], 1);
    bool replied = packet->outcome.verdict == VERDICT_RESPOND;
    count_verdicts(io, packet->port, packet->egress, packet->outcome.verdict,
                   packet->outcome.reason, 1,
                   replied ? reply_bytes(io->program, packet) : packet->length);
}

// Adds up the results from `first` on, `stride` apart, for as long as they are counted alike.
DEVICE void count_results(const struct io *io, const struct vec16 *results, u32 first, u32 count,
                          u32 stride) {
    u32 packets = 0;
    u32 bytes = 0;
    for (u32 i = first; i < count; i += stride) {
        struct result result = result_of(results[i]);
        packets++;
        bytes += result.length;
        u32 next = i + stride;
        if (next < count && results[next].high >> 32 == results[i].high >> 32)
            continue;
        count_received(io, result.port, result.pipeline, packets, bytes);
        count_verdicts(io, result.port, result.egress, result.verdict, result.reason, packets,
                       bytes);
        packets = bytes = 0;
    }
}

// Every thread calls it. No packet waits for the counting: other warps do it while the leader's
// rings the doorbell.
DEVICE void count_results_beside_leader(const struct io *io, const struct vec16 *results,
                                        u32 count) {
    u32 spared = warp_count() > 1 ? WARP_LANES : 0;
    if (thread_index() >= spared)
        count_results(io, results, thread_index() - spared, count, block_size() - spared);
}
