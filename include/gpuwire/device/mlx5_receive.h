// A cyclic receive queue. Its WQEs never change, so a repost only updates the doorbell record.
#pragma once

#include "gpuwire/device/descriptors.h"
#include "gpuwire/device/mlx5_clock.h"
#include "gpuwire/device/mlx5_compression.h"

GW_DEVICE void gw_mlx5_post_receives(const struct gw_mlx5_receiver *rx) {
    gw_u32 posted = rx->reposted + rx->cq.mask + 1;
    gw_sys_store(&rx->record[GW_RECORD_RECEIVE], gw_big_endian_32(posted & 0xffff));
}

// Returns how many packets wait. A frame too long for its buffer counts as one, so that its drop is
// counted with a reason. Any other error stops the queue.
GW_DEVICE gw_u32 gw_mlx5_poll_arrivals(struct gw_mlx5_receiver *rx, struct gw_tile tile,
                                       gw_u32 most) {
    gw_u32 known = rx->waiting;
    if (rx->error_next)
        return known;
    gw_u32 limit = gw_min_u32(most, rx->cq.mask + 1);
    gw_u32 waiting = gw_cq_find_other(&rx->cq, GW_CQE_RECEIVED, known, limit, tile);
    if (rx->compresses)
        waiting = gw_cq_find_past_sessions(&rx->cq, waiting, limit, tile);
    gw_tile_sync(tile);
    if (!gw_tile_is_leader(tile))
        return 0;
    // Errors are rare, so they are looked for only once no good CQE has been found.
    bool error =
        waiting == known && waiting < limit && gw_cq_peek(&rx->cq, waiting) == GW_CQE_RECEIVE_ERROR;
    if (waiting > known || error)
        gw_sys_acquire_fence();
    if (error && gw_cqe_syndrome(gw_cq_read(&rx->cq, waiting)) == GW_SYNDROME_TOO_LONG)
        waiting++;
    else
        rx->error_next = error;
    return rx->waiting = waiting;
}

// Looks at two CQEs in one trip to memory. Returns 0 for none, 1 for a lone packet, which then
// waits, and 2 for anything that takes gw_mlx5_poll_arrivals.
GW_DEVICE gw_u32 gw_mlx5_poll_lone(struct gw_mlx5_receiver *rx) {
    gw_u32 words[] = {gw_cq_last_word(&rx->cq, 0), gw_cq_last_word(&rx->cq, 1)};
    gw_u32 first = gw_cq_opcode(&rx->cq, 0, words[0]);
    if (first == GW_CQE_INVALID)
        return 0;
    if (first != GW_CQE_RECEIVED || gw_cq_opcode(&rx->cq, 1, words[1]) != GW_CQE_INVALID ||
        rx->error_next)
        return 2;
    gw_sys_acquire_fence();
    return rx->waiting = 1;
}

GW_DEVICE struct gw_rx_descriptor gw_mlx5_receive(const struct gw_mlx5_queue *queue, gw_u32 i,
                                                  struct gw_rx_slot slot, gw_u64 now) {
    const struct gw_mlx5_receiver *rx = &queue->rx;
    gw_u32 length = gw_big_endian_32(slot.before >> 32);
    struct gw_cqe_tail tail = gw_cqe_tail_of(slot.last);
    gw_u64 buffer = rx->buffers + ((gw_u64)((rx->taken + i) & rx->cq.mask) << rx->buffer_shift);
    bool whole = tail.opcode == GW_CQE_RECEIVED;
    gw_u64 nic_ns =
        gw_mlx5_stamp_to_ns(&queue->clock, rx->real_time, gw_big_endian_64(tail.time_or_error));
    return (struct gw_rx_descriptor){.buffer = buffer,
                                     .length = whole ? length : 0,
                                     .port = queue->port,
                                     .time_ns = whole ? nic_ns + queue->clock.to_utc_ns : now,
                                     .too_long = !whole};
}

GW_DEVICE void gw_mlx5_release(const struct gw_mlx5_receiver *rx, gw_u64 buffer) {
    gw_sys_store(&rx->finished[(buffer - rx->buffers) >> rx->buffer_shift], true);
}

// Posts the finished buffers that no unfinished one precedes. They were released in earlier steps,
// each of which ended in a barrier and a release fence.
GW_DEVICE void gw_mlx5_repost(struct gw_mlx5_receiver *rx, struct gw_tile tile) {
    gw_u32 limit = rx->unposted;
    gw_u32 first = rx->reposted;
    gw_u32 count = limit;
    if (!limit)
        return;
    // Usually every buffer that was taken is finished, and no flag needs reading.
    for (gw_u32 i = tile.lane; limit != rx->taken - first && i < count;
         i += tile.width * GW_BUSY_LOADS) {
        gw_u32 finished[GW_BUSY_LOADS];
        GW_UNROLLED
        for (gw_u32 load = 0; load < GW_BUSY_LOADS; load++)
            finished[load] =
                gw_sys_load(&rx->finished[(first + i + load * tile.width) & rx->cq.mask]);
        GW_UNROLLED
        for (gw_u32 load = 0; load < GW_BUSY_LOADS; load++)
            count = finished[load] ? count : gw_min_u32(count, i + load * tile.width);
    }
    count = gw_tile_min(tile, count);
    for (gw_u32 i = tile.lane; i < count; i += tile.width)
        gw_sys_store(&rx->finished[(first + i) & rx->cq.mask], false);
    gw_tile_sync(tile);
    if (count && gw_tile_is_leader(tile)) {
        rx->reposted += count;
        rx->unposted -= count;
        if (gw_recovery_step(rx->recovery) == GW_RECOVERY_NONE)
            gw_mlx5_post_receives(rx);
    }
}

GW_DEVICE void gw_mlx5_advance_receiver(struct gw_mlx5_receiver *rx, gw_u32 received,
                                        gw_u32 released) {
    rx->taken += received;
    rx->waiting -= received;
    rx->unposted += released;
    if (received)
        gw_cq_consume(&rx->cq, received);
}

// After a reset the NIC starts again from buffer 0, so every buffer must have been released first.
GW_DEVICE_CALL void gw_mlx5_recover_receiver(struct gw_mlx5_receiver *rx,
                                             struct gw_recovery *shared) {
    gw_u32 step = gw_recovery_step(rx->recovery);
    if (step == GW_RECOVERY_NONE) {
        if (!rx->waiting && rx->reposted == rx->taken) {
            gw_recovery_count_lost(shared,
                                   gw_cqe_syndrome(gw_cq_read(&rx->cq, 0)) != GW_SYNDROME_FLUSHED);
            gw_recovery_begin(shared, &rx->recovery, gw_cq_read(&rx->cq, 0).time_or_error);
        }
    } else if (gw_recovery_follow(shared, &rx->recovery)) {
        if (step == GW_RECOVERY_FAILED) {
            gw_cq_drain(&rx->cq);
            rx->taken = rx->reposted = 0;
            gw_sys_store(&rx->record[GW_RECORD_RECEIVE], 0);
            gw_recovery_advance(shared, &rx->recovery);
        } else {
            rx->error_next = false;
            gw_mlx5_post_receives(rx);
        }
    }
}
