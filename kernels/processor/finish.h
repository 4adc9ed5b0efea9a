// Hands a packet that has its verdict to the sender.
#pragma once

#include "kernels/batch/staging.h"
#include "kernels/processor/burst.h"
#include "kernels/processor/state.h"

DEVICE bool packet_needs_record(const struct packet *packet) {
    u32 verdict = packet->outcome.verdict;
    u32 reasons =
        WATCH_RECORD | (verdict == VERDICT_DROP || packet->would.verdict ? WATCH_NOTES : 0);
    return (packet->watched & reasons) | packet_has_notes(packet) | packet->resets |
           (verdict == VERDICT_RESPOND) | packet_waits(packet);
}

// Writes what a result has no room for, and returns whether that includes the packet's record.
DEVICE_CALL bool packet_write_out(SHARED(const struct reorder) reorder,
                                  const struct program *program, SHARED(struct packet) packet,
                                  u32 slot) {
    process_resets(program, packet);
    if (packet->changed_end)
        staging_write_back(packet);
    if (!packet_needs_record(packet))
        return false;
    packet->data = reorder->host_ends ? (u8 *)packet->buffer : packet->data;
    bytes_copy_words(&reorder->finished[slot], packet, sizeof(struct packet));
    return true;
}

// One lane calls it. `has_written` says that the stages may have written something that must be
// seen before the packet is: the saved state of its flow.
DEVICE void packet_finish(const struct reorder *reorder, const struct program *program,
                          struct packet *packet, u32 seqn, u32 parity, bool has_written) {
    u32 slot = seqn & reorder->mask;
    u32 tag = result_tag(reorder, seqn, parity);
    bool writes_out = packet->changed_end || packet_needs_record(packet);
    u32 written = has_written || program->connection_counters ? WROTE_STATE : WROTE_NOTHING;
    if (writes_out)
        written = packet_write_out(reorder, program, packet, slot) ? WROTE_RECORD : WROTE_FRAME;
    struct result result = {.buffer = packet->buffer,
                            .first_tag = tag,
                            .length = packet->length,
                            .beyond_mtu = bytes_beyond_mtu(packet) % 256,
                            .written = written,
                            .second_tag = tag,
                            .port = packet->port,
                            .egress = packet->egress,
                            .pipeline = packet->pipeline,
                            .verdict = packet->outcome.verdict,
                            .reason = packet->outcome.reason};
    has_written |= writes_out;
    if (has_written && reorder->host_ends)
        sys_release_fence(); // NOLINT(bugprone-branch-clone): on x86 the two scopes are one
    else if (has_written || WARP_LANES == 1)
        dev_release_fence();
    sys_store_pair(&reorder->results[slot], result_pair(result));
}
