// A send queue. Each thread writes the WQE of its own packet, and one doorbell serves the batch.
#pragma once

#include "gpuwire/device/descriptors.h"
#include "gpuwire/device/mlx5_clock.h"
#include "gpuwire/device/mlx5_completions.h"

// A CQE completes every WQE before it too, so only a few ask for one.
enum { GW_PACKETS_PER_COMPLETION = 64 };

// A queue that packs has two blocks for each packet, as has one with WAITs. None does both.
GW_DEVICE gw_u32 gw_mlx5_send_slots(const struct gw_mlx5_sender *tx) {
    return (tx->cq.mask + 1) >> (tx->blocks_shift + tx->packs);
}

// Two more arrays follow the `buffers` of a queue that packs. This has each slot's byte count as a
// data segment gives it, but in the processor's order.
GW_DEVICE gw_u32 *gw_mlx5_packed_frames(const struct gw_mlx5_sender *tx) {
    return (gw_u32 *)(tx->buffers + gw_mlx5_send_slots(tx));
}

// For the first block of each WQE: the counts of packets before it, and up to its end.
struct gw_wqe_span {
    gw_u32 begin, end;
};

GW_DEVICE struct gw_wqe_span *gw_mlx5_wqe_spans(const struct gw_mlx5_sender *tx) {
    return (struct gw_wqe_span *)(gw_mlx5_packed_frames(tx) + gw_mlx5_send_slots(tx));
}

// The longest frame that is copied into its WQE. With its count it takes six segments, so that
// even a WQE for one frame has no more than two blocks.
enum { GW_LONGEST_INLINED_FRAME = 92 };
#define GW_SEGMENT_IS_INLINE 0x80000000U

// The copy is made with aligned loads.
GW_DEVICE gw_u32 gw_packed_byte_count(struct gw_tx_descriptor frame) {
    bool inlined = frame.length <= GW_LONGEST_INLINED_FRAME && frame.buffer % GW_VEC16_BYTES == 0;
    return frame.length | (inlined ? GW_SEGMENT_IS_INLINE : 0);
}

// A stalled queue takes one frame after each restart, to learn whether the NIC sends again.
GW_DEVICE gw_u32 gw_mlx5_send_room(const struct gw_mlx5_sender *tx, gw_u32 reclaiming) {
    if (tx->error_next)
        return 0;
    return tx->stalled ? !tx->posted
                       : gw_mlx5_send_slots(tx) - (tx->posted - tx->reclaimed) + reclaiming;
}

GW_DEVICE gw_u32 gw_mlx5_send_slot(const struct gw_mlx5_sender *tx, gw_u32 i) {
    return (tx->posted + i) & (gw_mlx5_send_slots(tx) - 1);
}

// The first eight bytes of a WQE, which are also what its doorbell is rung with.
GW_DEVICE gw_u64 gw_wqe_control(const struct gw_mlx5_sender *tx, gw_u32 block, gw_u32 opcode,
                                gw_u32 modifier, gw_u32 segments) {
    return gw_big_endian_pair(modifier << 24 | (block & 0xffff) << 8 | opcode,
                              tx->number << 8 | segments);
}

// The block after the WQE that starts with these eight bytes.
GW_DEVICE gw_u32 gw_wqe_end(gw_u64 control) {
    return (gw_big_endian_32((gw_u32)control) >> 8) + ((gw_u32)(control >> 56) + 3) / 4;
}

// The last eight bytes of a control segment.
GW_DEVICE gw_u64 gw_wqe_flags(bool signalled) {
    return signalled ? (gw_u64)GW_WQE_SIGNALLED << 8 * (GW_WQE_FLAGS_BYTE - 8) : 0;
}

// The block that holds the SEND of the i-th packet from now.
GW_DEVICE gw_u32 gw_mlx5_send_block(const struct gw_mlx5_sender *tx, gw_u32 i) {
    return ((tx->posted + i + 1) << tx->blocks_shift) - 1;
}

GW_DEVICE gw_u64 gw_mlx5_send_control(const struct gw_mlx5_sender *tx, gw_u32 block) {
    return gw_wqe_control(tx, block, GW_WQE_SEND, 0, tx->inlines ? 4 : 3);
}

GW_DEVICE void gw_wqe_store(const struct gw_mlx5_sender *tx, gw_u32 block, gw_u32 segment,
                            gw_u64 low, gw_u64 high) {
    gw_sys_store_vec16(&tx->blocks[block & tx->cq.mask].segments[segment],
                       (struct gw_vec16){.low = low, .high = high});
}

GW_DEVICE_CALL void gw_mlx5_write_wait(const struct gw_mlx5_queue *queue, gw_u32 block,
                                       gw_u64 tai_ns) {
    const struct gw_mlx5_sender *tx = &queue->tx;
    if (!tai_ns) {
        gw_wqe_store(tx, block, 0, gw_wqe_control(tx, block, GW_WQE_NOP, 0, 1), 0);
        return;
    }
    gw_wqe_store(tx, block, 0, gw_wqe_control(tx, block, GW_WQE_WAIT, GW_WQE_WAIT_ON_TIME, 3), 0);
    gw_wqe_store(tx, block, 1, gw_big_endian_pair(GW_WQE_WAIT_CYCLIC_SMALLER, 0), 0);
    gw_u64 stamp =
        gw_mlx5_ns_to_stamp(&queue->clock, tx->real_time, tai_ns - queue->clock.to_tai_ns);
    gw_wqe_store(tx, block, 2, gw_big_endian_64(stamp),
                 gw_big_endian_64(gw_mlx5_wait_mask(&queue->clock, tx->real_time)));
}

GW_DEVICE gw_u64 gw_bytes_as_word(const gw_u8 *bytes, gw_u32 count) {
    gw_u64 word = 0;
    for (gw_u32 i = 0; i < count; i++)
        word |= (gw_u64)bytes[i] << 8 * i;
    return word;
}

// The Ethernet segment of a WQE that holds the start of its frame, and the segment after it.
GW_DEVICE_CALL void gw_mlx5_write_inline(struct gw_vec16 *wqe, const gw_u8 *headers) {
    gw_u64 start = gw_bytes_as_word(headers, 2) << 16 | GW_WQE_INLINE_BYTES << 8;
    struct gw_vec16 ethernet = {.low = 0, .high = start << 8 * (GW_WQE_INLINE_LENGTH_BYTE - 8)};
    struct gw_vec16 rest = {.low = gw_bytes_as_word(headers + 2, 8),
                            .high = gw_bytes_as_word(headers + 10, 8)};
    gw_sys_store_vec16(wqe + 1, ethernet);
    gw_sys_store_vec16(wqe + 2, rest);
}

// The Ethernet segment asks for no checksum: a forwarded frame leaves as the stages left it.
GW_DEVICE void gw_mlx5_send(const struct gw_mlx5_queue *queue, gw_u32 i, gw_u32 count,
                            struct gw_tx_descriptor frame) {
    const struct gw_mlx5_sender *tx = &queue->tx;
    gw_u32 block = gw_mlx5_send_block(tx, i);
    gw_u32 inlined = tx->inlines ? GW_WQE_INLINE_BYTES : 0;
    gw_u32 lkey = frame.lkey ? frame.lkey : tx->lkey;
    bool signalled = i + 1 == count || (i + 1) % GW_PACKETS_PER_COMPLETION == 0;
    // These are read before the first store, after which the compiler would load them again.
    gw_u64 *buffer = &tx->buffers[gw_mlx5_send_slot(tx, i)];
    struct gw_vec16 *wqe = tx->blocks[block & tx->cq.mask].segments;
    struct gw_vec16 control = {.low = gw_mlx5_send_control(tx, block),
                               .high = gw_wqe_flags(signalled)};
    struct gw_vec16 data = {.low = gw_big_endian_pair(frame.length - inlined, lkey),
                            .high = gw_big_endian_64(frame.buffer + inlined)};
    bool packs = tx->packs;
    bool waits = tx->blocks_shift;
    *buffer = frame.buffer;
    if (packs) {
        gw_dev_store(&gw_mlx5_packed_frames(tx)[gw_mlx5_send_slot(tx, i)],
                     gw_packed_byte_count(frame));
        return;
    }
    gw_sys_store_vec16(wqe, control);
    gw_sys_store_vec16(wqe + (inlined ? 3 : 2), data);
    if (inlined)
        gw_mlx5_write_inline(wqe, frame.headers);
    else
        gw_sys_store_vec16(wqe + 1, (struct gw_vec16){0});
    if (waits)
        gw_mlx5_write_wait(queue, block - 1, frame.send_time_ns);
}

// The packets that have completed, given a CQE for the WQE that starts at `block`, modulo 2^16.
GW_DEVICE gw_u32 gw_mlx5_completed_by(const struct gw_mlx5_sender *tx, gw_u32 block,
                                      bool succeeded) {
    if (tx->packs) {
        const struct gw_wqe_span *span = &gw_mlx5_wqe_spans(tx)[block & tx->cq.mask];
        return gw_dev_load(succeeded ? &span->end : &span->begin);
    }
    return tx->completed + (((block + succeeded - (tx->completed << tx->blocks_shift)) & 0xffff) >>
                            tx->blocks_shift);
}

// Returns how many sends have completed and not been reclaimed.
GW_DEVICE gw_u32 gw_mlx5_poll_completions(struct gw_mlx5_sender *tx, struct gw_tile tile) {
    bool expected = tx->completed != tx->posted && !tx->error_next;
    gw_u32 limit = gw_min_u32(tx->posted - tx->completed, GW_TILE_LOADS * 32);
    gw_u32 count = expected ? gw_cq_find_other(&tx->cq, GW_CQE_SENT, 0, limit, tile) : 0;
    gw_tile_sync(tile);
    if (!gw_tile_is_leader(tile))
        return 0;
    if (count) {
        gw_sys_acquire_fence();
        tx->completed = gw_mlx5_completed_by(tx, gw_cq_read(&tx->cq, count - 1).wqe_counter, true);
        gw_cq_consume(&tx->cq, count);
    } else if (expected && gw_cq_peek(&tx->cq, 0) == GW_CQE_SEND_ERROR) {
        gw_sys_acquire_fence();
        tx->completed = gw_mlx5_completed_by(tx, gw_cq_read(&tx->cq, 0).wqe_counter, false);
        tx->error_next = true;
    }
    return tx->completed - tx->reclaimed;
}

GW_DEVICE const gw_u64 *gw_mlx5_sent_buffer(const struct gw_mlx5_sender *tx, gw_u32 i) {
    return &tx->buffers[(tx->reclaimed + i) & (gw_mlx5_send_slots(tx) - 1)];
}

// The NIC may act on the record alone, or on the doorbell alone, so the WQEs are fenced before the
// first, and the record before the second.
GW_DEVICE void gw_mlx5_advance_sender(struct gw_mlx5_sender *tx, gw_u32 sent, gw_u32 reclaimed) {
    tx->reclaimed += reclaimed;
    if (!sent)
        return;
    if (!tx->packs)
        tx->last_doorbell = gw_mlx5_send_control(tx, gw_mlx5_send_block(tx, sent - 1));
    tx->posted += sent;
    tx->next_block = (gw_u16)gw_wqe_end(tx->last_doorbell);
    if (!tx->record) {
        gw_sys_store_u64(tx->doorbell, tx->last_doorbell);
        return;
    }
    gw_sys_store(&tx->record[GW_RECORD_SEND], gw_big_endian_32(tx->next_block));
    gw_sys_ring_doorbell(tx->doorbell, tx->last_doorbell);
}

// Restarts a queue that completes nothing within the send timeout, which frees its buffers. The
// time per step is capped, so that a pause of the worker or a jump of the clock is no timeout.
GW_DEVICE void gw_mlx5_watch_sender(struct gw_mlx5_sender *tx, gw_u32 *shared_stalled,
                                    gw_u32 now_ns) {
    enum { LONGEST_STEP_NS = 10000000 };
    bool progressed = tx->completed != tx->watched_completed && !tx->error_next;
    bool waits = tx->completed != tx->posted && !tx->error_next && !progressed;
    tx->waited_ns =
        waits ? tx->waited_ns + gw_min_u32(now_ns - tx->watched_ns, LONGEST_STEP_NS) : 0;
    tx->watched_ns = now_ns;
    tx->watched_completed = tx->completed;

    bool timed_out = tx->waited_ns > GW_SEND_TIMEOUT_NS;
    bool stalled = timed_out || (tx->stalled && !progressed);
    if (stalled != tx->stalled)
        gw_sys_store(shared_stalled, stalled);
    tx->stalled = stalled;
    tx->error_next |= timed_out;
}

// From then on a CPU thread passes the doorbells on. The worker still writes the record.
GW_DEVICE void gw_mlx5_follow_doorbell(struct gw_mlx5_sender *tx, struct gw_mlx5_link *link) {
    if (gw_sys_load(&link->doorbell_lost))
        tx->doorbell = &link->proxy_doorbell;
}

// A queue that had timed out may have sent some frames after all, before it was reset.
GW_DEVICE void gw_mlx5_take_late_completions(struct gw_mlx5_sender *tx, gw_u32 *shared_stalled) {
    while (tx->completed != tx->posted && gw_cq_peek(&tx->cq, 0) == GW_CQE_SENT) {
        gw_sys_acquire_fence();
        tx->completed = gw_mlx5_completed_by(tx, gw_cq_read(&tx->cq, 0).wqe_counter, true);
        gw_cq_consume(&tx->cq, 1);
        gw_sys_store(shared_stalled, tx->stalled = false);
    }
}

// Packets in flight are lost. Their buffers are reclaimed once the reset has stopped the NIC's DMA.
GW_DEVICE_CALL void gw_mlx5_recover_sender(struct gw_mlx5_sender *tx, struct gw_mlx5_link *link) {
    struct gw_recovery *shared = &link->send;
    gw_u32 step = gw_recovery_step(tx->recovery);
    if (step == GW_RECOVERY_NONE) {
        gw_sys_store_u64(&shared->last_doorbell, tx->last_doorbell);
        gw_recovery_begin(
            shared, &tx->recovery,
            tx->waited_ns > GW_SEND_TIMEOUT_NS ? 0 : gw_cq_read(&tx->cq, 0).time_or_error);
    } else if (step == GW_RECOVERY_RESET) {
        if (tx->reclaimed != tx->posted)
            return;
        tx->posted = tx->completed = tx->reclaimed = tx->next_block = 0;
        if (tx->record)
            gw_sys_store(&tx->record[GW_RECORD_SEND], 0);
        gw_sys_store_u64(&link->proxy_doorbell, 0);
        gw_recovery_advance(shared, &tx->recovery);
    } else if (gw_recovery_follow(shared, &tx->recovery)) {
        if (step == GW_RECOVERY_FAILED) {
            gw_mlx5_take_late_completions(tx, &link->stalled);
            gw_cq_drain(&tx->cq);
            gw_recovery_count_lost(shared, tx->posted - tx->completed);
            tx->completed = tx->posted;
        } else {
            gw_mlx5_follow_doorbell(tx, link);
            tx->error_next = false;
        }
    }
}
