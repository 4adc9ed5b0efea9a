// Reading a completion queue. The NIC writes a CQE's last word last. We write no CQE, except to
// expand compressed ones.
#pragma once

#include "gpuwire/device/mlx5_layout.h"

// A CQE's last vec16: the time or the error, then the queue, the counter and the opcode.
struct gw_cqe_tail {
    gw_u64 time_or_error;
    gw_u32 wqe_counter;
    gw_u32 opcode; // GW_CQE_INVALID unless the CQE is ours to read
};

GW_DEVICE const struct gw_cqe *gw_cq_entry(const struct gw_completion_queue *cq, gw_u32 ahead) {
    return &cq->entries[(cq->next + ahead) & cq->mask];
}

// The owner bit flips with every lap, which tells a new CQE from the last lap's.
GW_DEVICE gw_u32 gw_cq_owner(const struct gw_completion_queue *cq, gw_u32 ahead) {
    return ((cq->next + ahead) & (cq->mask + 1)) != 0;
}

GW_DEVICE gw_u32 gw_cq_opcode(const struct gw_completion_queue *cq, gw_u32 ahead,
                              gw_u32 last_word) {
    enum { RECEIVED_AND_COMPRESSED = GW_CQE_RECEIVED << 2 | 3 };
    gw_u32 opcode =
        last_word >> 26 == RECEIVED_AND_COMPRESSED ? (gw_u32)GW_CQE_COMPRESSED : last_word >> 28;
    return (last_word >> 24 & 1) == gw_cq_owner(cq, ahead) ? opcode : (gw_u32)GW_CQE_INVALID;
}

GW_DEVICE gw_u32 gw_cq_last_word(const struct gw_completion_queue *cq, gw_u32 ahead) {
    return gw_sys_load((const gw_u32 *)&gw_cq_entry(cq, ahead)->wqe_counter);
}

GW_DEVICE gw_u32 gw_cq_peek(const struct gw_completion_queue *cq, gw_u32 ahead) {
    return gw_cq_opcode(cq, ahead, gw_cq_last_word(cq, ahead));
}

GW_DEVICE struct gw_cqe_tail gw_cqe_tail_of(struct gw_vec16 last) {
    gw_u32 last_word = last.high >> 32;
    return (struct gw_cqe_tail){.time_or_error = last.low,
                                .wqe_counter = gw_big_endian_32(last_word) >> 16,
                                .opcode = last_word >> 28};
}

// The caller must have found the CQE with gw_cq_peek, and then issued an acquire fence.
GW_DEVICE struct gw_cqe_tail gw_cq_read(const struct gw_completion_queue *cq, gw_u32 ahead) {
    return gw_cqe_tail_of(gw_sys_load_vec16(&gw_cq_entry(cq, ahead)->time));
}

GW_DEVICE gw_u32 gw_cqe_syndrome(struct gw_cqe_tail tail) {
    return tail.time_or_error >> 56;
}

// A busy queue is searched with so many loads a thread, each trip to memory after the first.
enum { GW_BUSY_LOADS = GW_WARP_LANES > 1 ? 4 * GW_TILE_LOADS : GW_TILE_LOADS };

// One round of gw_cq_find_other. `loads` must be a constant.
GW_DEVICE gw_u32 gw_cq_search_round(const struct gw_completion_queue *cq, gw_u32 opcode,
                                    gw_u32 start, gw_u32 limit, struct gw_tile tile, gw_u32 loads) {
    gw_u32 words[GW_BUSY_LOADS];
    GW_UNROLLED
    for (gw_u32 load = 0; load < loads; load++)
        words[load] = gw_cq_last_word(cq, start + load * tile.width + tile.lane);
    GW_UNROLLED
    for (gw_u32 load = 0; load < loads; load++) {
        gw_u32 ahead = start + load * tile.width + tile.lane;
        limit = gw_cq_opcode(cq, ahead, words[load]) != opcode ? gw_min_u32(limit, ahead) : limit;
    }
    return gw_tile_min(tile, limit);
}

// The first CQE in [from, limit) that lacks the opcode, or `limit`. A thread's loads do not depend
// on each other, so a round costs one trip to memory.
GW_DEVICE gw_u32 gw_cq_find_other(const struct gw_completion_queue *cq, gw_u32 opcode, gw_u32 from,
                                  gw_u32 limit, struct gw_tile tile) {
    if (from >= limit)
        return limit;
    gw_u32 found = gw_cq_search_round(cq, opcode, from, limit, tile, GW_TILE_LOADS);
    for (gw_u32 start = from + tile.width * GW_TILE_LOADS; start < limit && found == limit;
         start += tile.width * GW_BUSY_LOADS)
        found = gw_cq_search_round(cq, opcode, start, limit, tile, GW_BUSY_LOADS);
    return found;
}

// The NIC never waits for this update: the CQ ignores overruns, and is as long as its work queue.
GW_DEVICE void gw_cq_consume(struct gw_completion_queue *cq, gw_u32 count) {
    cq->next += count;
    gw_sys_store(&cq->record[GW_RECORD_CQ], gw_big_endian_32(cq->next & 0xffffff));
}

// Skips the CQEs that a work queue left behind when it was reset.
GW_DEVICE void gw_cq_drain(struct gw_completion_queue *cq) {
    gw_u32 count = 0;
    while (count <= cq->mask && gw_cq_peek(cq, count) != GW_CQE_INVALID)
        count++;
    gw_cq_consume(cq, count);
}

// Publishes the worker's next step of recovery, with all that the worker wrote before it.
GW_DEVICE void gw_recovery_advance(struct gw_recovery *shared, gw_u32 *steps) {
    gw_sys_release_fence();
    gw_sys_store(&shared->by_worker, ++*steps);
}

GW_DEVICE void gw_recovery_begin(struct gw_recovery *shared, gw_u32 *steps, gw_u64 cqe_error) {
    gw_sys_store_u64(&shared->cqe_error, cqe_error);
    gw_recovery_advance(shared, steps);
}

GW_DEVICE void gw_recovery_count_lost(struct gw_recovery *shared, gw_u32 packets) {
    gw_sys_store_u64(&shared->lost, gw_sys_load_u64(&shared->lost) + packets);
}

// Returns whether the host has made its next step of recovery, and if so counts that step.
GW_DEVICE bool gw_recovery_follow(const struct gw_recovery *shared, gw_u32 *steps) {
    bool made = gw_sys_acquire(&shared->by_host) == *steps + 1;
    *steps += made;
    return made;
}
