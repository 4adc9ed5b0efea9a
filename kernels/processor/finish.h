// Hands a packet that has its verdict to the sender.
#pragma once

#include "kernels/batch/staging.h"
#include "kernels/processor/burst.h"
#include "kernels/processor/state.h"

DEVICE bool packet_needs_record(const struct packet *packet) {
    return packet->watched & WATCH_RECORD || packet_has_notes(packet) || packet->resets ||
           packet->outcome.verdict == VERDICT_RESPOND ||
           (packet->watched & WATCH_NOTES &&
            (packet->outcome.verdict == VERDICT_DROP || packet->would.verdict));
}

// One lane calls it. `has_written` says that the stages may have written something that must be
// seen before the packet is: the saved state of its flow.
DEVICE void packet_finish(const struct reorder *reorder, const struct program *program,
                          struct packet *packet, u32 seqn, u32 parity, bool has_written) {
    u32 slot = seqn & reorder->mask;
    u32 tag = result_tag(reorder, seqn, parity);
    process_resets(program, packet);
    struct result result = {.buffer = packet->buffer,
                            .first_tag = tag,
                            .length = packet->length,
                            .beyond_mtu = bytes_beyond_mtu(packet) % 256,
                            .has_record = packet_needs_record(packet),
                            .second_tag = tag,
                            .port = packet->port,
                            .egress = packet->egress,
                            .pipeline = packet->pipeline,
                            .verdict = packet->outcome.verdict,
                            .reason = packet->outcome.reason};
    if (packet->changed_end)
        staging_write_back(packet);
    if (result.has_record) {
        packet->data = reorder->host_ends ? (u8 *)packet->buffer : packet->data;
        bytes_copy_words(&reorder->finished[slot], packet, sizeof *packet);
    }
    has_written |= packet->changed_end || result.has_record;
    if (has_written && reorder->host_ends)
        sys_release_fence(); // NOLINT(bugprone-branch-clone): on x86 the two scopes are one
    else if (has_written || WARP_LANES == 1)
        dev_release_fence();
    sys_store_pair(&reorder->results[slot], result_pair(result));
}
