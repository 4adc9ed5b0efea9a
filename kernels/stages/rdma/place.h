// Carries out what admit.h has decided.
#pragma once

#include "kernels/stages/rdma/admit.h"
#include "kernels/util/warp.h"

// Whether an `rdma` stage has checked the packet, which now awaits its decision.
DEVICE bool rdma_awaits(const struct packet *packet) {
    return packet->reply == REPLY_RDMA && !packet->rdma_result;
}

DEVICE void rdma_count_result(const struct stage_context *context,
                              const struct rdma_options *options, u32 result) {
    counter_add(&context->counters[options->result_counters + result - GW_RDMA_MALFORMED], 1);
}

// Every lane of the warp calls it. The blocks need not adjoin in memory.
DEVICE_CALL void rdma_place(SHARED(const struct stage_context) context, u32 region_offset,
                            u64 offset, const u8 *payload, u32 bytes) {
    const struct rdma_region *region =
        PROGRAM_AT(context->program, struct rdma_region, region_offset);
    const struct block_ring *ring = rdma_ring(context, region->ring);
    u32 slot = offset / region->block_bytes;
    for (u64 at = offset - slot * region->block_bytes; bytes; at = 0) {
        u32 piece = region->block_bytes - at < bytes ? (u32)(region->block_bytes - at) : bytes;
        gw_tile_copy(warp_tile_of_width(WARP_LANES), block_data(ring, slot++) + at, payload, piece);
        payload += piece;
        bytes -= piece;
    }
}

// One thread calls it. An answer could not retrace some tags, nor leave from a group's address.
DEVICE void rdma_conclude(const struct stage_context *context, struct packet *packet, u32 result,
                          struct gw_ack ack, u32 bytes) {
    const struct program *program = context->program;
    const struct rdma_options *options =
        PROGRAM_AT(program, struct rdma_options,
                   PROGRAM_AT(program, struct rdma_pair, packet->reply_detail)->options);
    packet->rdma_result = result;
    if (result)
        rdma_count_result(context, options, result);
    else
        counter_add(&context->counters[options->bytes_counter], bytes);
    if (ack.aeth && packet_is_ethernet(packet) && !(packet->data[0] & 1) &&
        !(packet->headers.flags & HAS_UNANSWERABLE_TAG)) {
        packet->outcome.verdict = VERDICT_RESPOND;
        packet->egress = packet->port;
        packet->reply_detail = ack.aeth;
        packet->reply_psn = ack.psn;
    } else if (result) {
        packet->outcome.verdict = VERDICT_DROP;
        packet->outcome.reason = REASON_RDMA;
    }
}

// Takes one packet from its decision to its verdict. Every lane of the warp calls it, while the
// leader holds the lock and no other packet is being placed.
DEVICE_CALL void rdma_take_alone(SHARED(const struct stage_context) context,
                                 SHARED(struct packet) packet) {
    struct gw_roce_packet request = rdma_request_of(packet);
    struct rdma_decision decision = {0};
    if (lane_is_leader())
        decision = rdma_admit(context, packet->reply_detail, request, 1, true);
    u32 region = warp_shuffle(decision.region, 0);
    if (region)
        rdma_place(context, region, warp_shuffle_u64(decision.offset, 0),
                   packet->data + request.payload, request.payload_bytes);
    warp_sync();
    if (!lane_is_leader())
        return;
    if (region && request.flags & GW_ROCE_IMMEDIATE)
        rdma_close_block(context, decision, &request);
    rdma_conclude(context, packet, decision.result, decision.ack, request.payload_bytes);
}
