// Puts replies in the bounce slots of a send ring. A request's own thread writes the vec16s that
// hold headers, and a tile writes the rest.
#pragma once

#include "kernels/abi/worker_config.h"
#include "kernels/stages/respond/reply.h"
#include "kernels/tx/batch.h"

DEVICE bool reply_goes_on(const struct worker_config *config, const struct packet *request,
                          u32 queue) {
    return request->outcome.verdict == VERDICT_RESPOND &&
           config->egress[request->egress].queue == queue;
}

DEVICE bool reply_fits(const struct worker_config *config, const struct packet *request) {
    struct egress egress = config->egress[request->egress];
    const struct dma_range *dma = &config->queues[egress.queue].dma;
    u32 bytes = reply_bytes(config->program, request);
    return dma->bounce && bytes <= dma->slot_bytes &&
           bytes <= egress.mtu + bytes_beyond_mtu(request);
}

// The bytes of a body that complete the last vec16 of its headers.
DEVICE u32 reply_body_lead(u32 header_bytes) {
    return (0U - header_bytes) % VEC16_BYTES;
}

// The threads must meet at a barrier before any of them changes the batch.
DEVICE_CALL void reply_store_bodies(const struct worker_config *config, u32 index,
                                    const struct batch *batch, u32 count, u32 sent) {
    struct tile tile = tile_of_width(TILE_MAX_WIDTH);
    FOR_EACH_TILE(tile, i, count) {
        const struct packet *request = &batch->packets[i];
        if (!reply_goes_on(config, request, index) || batch->sums[i] >= sent)
            continue;
        struct text body =
            reply_body(config->program, request, request->reply, request->reply_detail);
        u32 start = reply_header_bytes(request, request->reply);
        u8 *to = (u8 *)queue_bounce_slot(&config->queues[index], batch->sums[i]) + start;
        for (u32 at = reply_body_lead(start) + tile.lane * VEC16_BYTES; at < body.length;
             at += tile.width * VEC16_BYTES) {
            struct vec16 vec16 = {0, 0};
            bytes_copy(&vec16, body.bytes + at, min_u32(body.length - at, VEC16_BYTES));
            sys_store_vec16(to + at, vec16);
        }
    }
}

DEVICE_CALL void reply_send(const struct worker_config *config, u32 index, u32 slot, u32 sent,
                            struct packet *request) {
    if (slot >= sent) {
        packet_drop(request, REASON_TX_FULL);
        return;
    }
    const struct queue *queue = &config->queues[index];
    struct text body = reply_body(config->program, request, request->reply, request->reply_detail);
    u32 start = reply_header_bytes(request, request->reply);
    struct vec16 frame[OWN_FRAME_BYTES / VEC16_BYTES];
    bytes_clear(frame, sizeof frame);
    reply_write_headers(config->program, request, config->egress[request->egress].mtu, (u8 *)frame);
    bytes_copy((u8 *)frame + start, body.bytes, min_u32(body.length, reply_body_lead(start)));

    u64 buffer = queue_bounce_slot(queue, slot);
    for (u32 g = 0; g * VEC16_BYTES < start; g++)
        sys_store_vec16((struct vec16 *)buffer + g, frame[g]);
    struct packet reply = *request;
    reply.data = (u8 *)frame;
    reply.length = reply.wire_length = start + body.length;
    queue_send(queue, slot, sent, &reply, buffer);
}
