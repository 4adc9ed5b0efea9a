// Puts replies in the bounce slots of a send ring. A request's own lane writes the granules that
// hold headers, and a team writes the rest.
#pragma once

#include "kernels/batch.h"
#include "kernels/respond/reply.h"
#include "kernels/worker_plan.h"

DEVICE bool reply_goes_on(const struct worker_plan *plan, const struct packet *request, u32 queue) {
    return request->outcome.verdict == VERDICT_RESPOND &&
           plan->egress[request->egress].queue == queue;
}

DEVICE bool reply_fits(const struct worker_plan *plan, const struct packet *request) {
    struct egress egress = plan->egress[request->egress];
    const struct reach *reach = &plan->queues[egress.queue].reach;
    u32 bytes = reply_bytes(plan->program, request);
    return reach->bounce && bytes <= reach->slot_bytes &&
           bytes <= egress.mtu + bytes_beyond_mtu(request);
}

// The bytes of a body that complete the last granule of its headers.
DEVICE u32 reply_body_lead(u32 header_bytes) {
    return (0U - header_bytes) % GRANULE_BYTES;
}

// The lanes must meet at a barrier before any of them changes the batch.
DEVICE_CALL void reply_store_bodies(const struct worker_plan *plan, u32 index,
                                    const struct batch *batch, u32 count, u32 sent) {
    struct team team = team_of_width(TEAM_MAX_WIDTH);
    FOR_EACH_TEAM (team, i, count) {
        const struct packet *request = &batch->packets[i];
        if (!reply_goes_on(plan, request, index) || batch->sums[i] >= sent)
            continue;
        struct text body =
            reply_body(plan->program, request, request->reply, request->reply_detail);
        u32 start = reply_header_bytes(request, request->reply);
        u8 *to = (u8 *)queue_bounce_slot(&plan->queues[index], batch->sums[i]) + start;
        for (u32 at = reply_body_lead(start) + team.lane * GRANULE_BYTES; at < body.length;
             at += team.width * GRANULE_BYTES) {
            struct granule granule = {0, 0};
            bytes_copy(&granule, body.bytes + at, min_u32(body.length - at, GRANULE_BYTES));
            outside_store_granule(to + at, granule);
        }
    }
}

DEVICE_CALL void reply_send(const struct worker_plan *plan, u32 index, u32 slot, u32 sent,
                            struct packet *request) {
    if (slot >= sent) {
        packet_drop(request, REASON_TX_FULL);
        return;
    }
    const struct queue *queue = &plan->queues[index];
    struct text body = reply_body(plan->program, request, request->reply, request->reply_detail);
    u32 start = reply_header_bytes(request, request->reply);
    struct granule frame[OWN_FRAME_BYTES / GRANULE_BYTES];
    bytes_clear(frame, sizeof frame);
    reply_write_headers(plan->program, request, plan->egress[request->egress].mtu, (u8 *)frame);
    bytes_copy((u8 *)frame + start, body.bytes, min_u32(body.length, reply_body_lead(start)));

    u64 buffer = queue_bounce_slot(queue, slot);
    for (u32 g = 0; g * GRANULE_BYTES < start; g++)
        outside_store_granule((struct granule *)buffer + g, frame[g]);
    struct packet reply = *request;
    reply.data = (u8 *)frame;
    reply.length = reply.wire_length = start + body.length;
    queue_send(queue, slot, sent, &reply, buffer);
}
