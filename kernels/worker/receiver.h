// Takes packets off the receive rings, and submits them to the processors in bursts.
#pragma once

#include "kernels/processor/state.h"
#include "kernels/worker/hooks.h"
#include "kernels/worker/turns.h"

// The most that the receiver takes off a ring in one step.
enum { MOST_ARRIVALS = 8 * BATCH_SIZE, BUSY_ARRIVALS = 2 * BATCH_SIZE };

// For a receiver on its own. One thread calls it.
DEVICE void receiver_poll_sender(struct worker *worker) {
    const struct reorder_indices *indices = worker->reorder.indices;
    worker->sender_generation = sys_acquire(&indices->sender_generation);
    u64 progress = sys_load_u64(&indices->progress);
    sys_acquire_fence();
    bytes_copy(&worker->progress, &progress, sizeof progress);
}

// A quarter of the reorder buffer stays empty, so that an arena of notes is never in use twice.
DEVICE u32 receiver_room(const struct worker *worker) {
    const struct reorder *reorder = &worker->reorder;
    if (hooks_need_one_by_one(worker))
        return !worker_in_flight(worker);
    if (worker_runs_stages(worker))
        return BATCH_SIZE;
    u32 slots = reorder->mask + 1 - arena_packets(reorder);
    return min_u32(slots - worker_in_flight(worker), MOST_ARRIVALS);
}

// How many packets a source that can wait may bring. A new program may need more of the send rings.
DEVICE u32 receiver_room_for_waiting_source(const struct worker *worker) {
    int room = (int)(worker->progress.limit - worker->submitted);
    return room > 0 && worker->sender_generation == worker->epoch.generation ? (u32)room : 0;
}

// Takes the queues round-robin, so that a flooded one cannot starve the others.
DEVICE void receiver_choose_source(struct worker *worker, u32 room) {
    const struct io *io = &worker->io;
    struct step_plan *plan = &worker->plan;
    for (u32 tries = 0; tries < io->queue_count && !plan->to_receive; tries++) {
        plan->source = plan->source + 1 < io->queue_count ? plan->source + 1 : 0;
        const struct gw_raw_queue *queue = &io->queues[plan->source];
        u32 count = min_u32(queue->arrived, room);
        if (count && queue->can_wait)
            count = min_u32(count, receiver_room_for_waiting_source(worker));
        plan->to_receive = count;
    }
}

DEVICE void receiver_choose(struct worker *worker) {
    if (!worker_sends(worker))
        worker->watched = sys_load(&worker->reorder.indices->watched);
    if (worker->watched && !(worker_runs_stages(worker) && hooks_hold_back(worker)))
        receiver_choose_source(worker, receiver_room(worker));
}

// The host asks for a new generation once the processors have its program. Returns whether no
// packet is waiting.
DEVICE bool receiver_plan(struct worker *worker) {
    const struct io *io = &worker->io;
    bool quiet = true;
    for (u32 i = 0; i < io->queue_count; i++)
        quiet &= !io->queues[i].arrived;
    turns_plan(worker);
    if (worker->epoch.ended)
        return true;
    if (worker->epoch.generation != worker->control.wanted_generation)
        worker->epoch = (struct epoch){.first_seqn = worker->submitted,
                                       .generation = worker->control.wanted_generation};
    if (!quiet)
        receiver_choose(worker);
    return quiet;
}

// What is the same for all of the step's packets.
DEVICE struct arrival receiver_common_arrival(const struct worker *worker,
                                              const struct gw_raw_queue *source) {
    bool has_metadata = io_metadata(source, 0);
    return (struct arrival){.taken_ns = (u32)worker->control.now_ns,
                            .watched = (u8)(worker->watched | (has_metadata ? WATCH_RECORD : 0)),
                            .has_metadata = has_metadata};
}

DEVICE struct arrival arrival_of(const struct reorder *reorder, struct arrival common,
                                 struct gw_rx_descriptor frame) {
    u32 longest = reorder->frame_bytes - 2 * VEC16_BYTES;
    common.buffer = frame.buffer;
    common.time_ns = frame.time_ns;
    common.length = frame.length <= longest ? frame.length : 0;
    common.port = frame.port;
    common.too_long = frame.too_long || frame.length > longest;
    return common;
}

// Every thread calls it. Each starts several loads before it waits for the first.
DEVICE void receiver_take(struct worker *worker) {
    const struct reorder *reorder = &worker->reorder;
    const struct gw_raw_queue *source = &worker->io.queues[worker->plan.source];
    u32 count = worker->plan.to_receive;
    u32 submitted = worker->submitted;
    u64 now_ns = worker->control.now_ns;
    struct arrival common = receiver_common_arrival(worker, source);
    u32 bytes = 0;
    if (warp_index() * WARP_LANES >= count)
        return;
    for (u32 first = thread_index(); first < count; first += RING_LOADS * block_size()) {
        struct gw_rx_slot slots[RING_LOADS];
        UNROLLED
        for (u32 load = 0, i = first; load < RING_LOADS; load++, i += block_size())
            slots[load] = gw_raw_load_slot(source, i, i < count);
        UNROLLED
        for (u32 load = 0, i = first; load < RING_LOADS; load++, i += block_size()) {
            if (i >= count)
                break;
            struct gw_rx_descriptor frame = gw_raw_receive(source, i, slots[load], now_ns);
            arrival_store(reorder, submitted + i, arrival_of(reorder, common, frame));
            bytes += frame.length;
        }
    }
    FOR_EACH_THREAD (i, common.has_metadata ? count : 0)
        reorder->metadata[(submitted + i) & reorder->mask] = *io_metadata(source, i);
    bytes = warp_sum(bytes);
    if (bytes && lane_is_leader())
        block_atomic_add(&worker->sums.received_bytes, bytes);
}

// Once a step's bursts are posted, the readers' loads fill PCIe, and a poll would wait behind them.
// So a busy ring is polled for the next step before that. Every thread calls it.
DEVICE void receiver_poll_ahead(struct worker *worker) {
    struct gw_raw_queue *source = &worker->io.queues[worker->plan.source];
    if (thread_index() != block_size() - 1 || worker->plan.to_receive < BUSY_ARRIVALS ||
        gw_raw_is_mlx5(source))
        return;
    source->arrived = gw_ring_filled(&source->rings.rx) - worker->plan.to_receive;
    worker->polled_ahead = source->arrived >= BUSY_ARRIVALS ? source : NULL;
}

#if WARP_LANES > 1

// A burst has as many packets as will probably fit in a warp's shared memory. Frames that are to be
// searched stay in global memory, and are limited by the time that their bytes take.
DEVICE u32 receiver_burst_packets(const struct worker *worker) {
    enum { MOST_SEARCHED_BYTES = 16 * 1024 };
    const struct reorder *reorder = &worker->reorder;
    u32 mean_bytes = worker->sums.received_bytes / worker->plan.to_receive + 2 * VEC16_BYTES;
    u32 fitting = worker->running.searches
                      ? min_u32(searched_burst_packets(reorder), MOST_SEARCHED_BYTES / mean_bytes)
                      : reorder->warp_bytes / (mean_bytes + RECORD_BYTES);
    return max_u32(min_u32(fitting, BURST_PACKETS), 1);
}

#else

#define receiver_burst_packets(worker) BURST_PACKETS

#endif

// The i-th burst of this step has so many packets, after so many others. `turn` has what it says of
// the owners.
DEVICE void receiver_post_burst(struct worker *worker, u32 i, u32 before, u32 count,
                                struct burst_word turn) {
    turn.seqn = (worker->submitted + before) % (1U << SEQN_BITS);
    turn.parity = worker->epoch.generation % 2U;
    turn.more = count - 1;
    turn.tag = burst_tag(worker->bursts + i);
    turns_post_burst(worker, worker->bursts + i, turn);
}

// Every lane of one warp calls it, after a barrier that follows receiver_take.
DEVICE void receiver_post_bursts(struct worker *worker) {
    u32 count = worker->plan.to_receive;
    u32 each = receiver_burst_packets(worker);
    u32 bursts = (count + each - 1) / each;
    u32 owners = turns_count_owners(worker, count);
    if (WARP_LANES == 1) // NOLINT(bugprone-branch-clone): on x86 the two scopes are one
        sys_release_fence();
    else
        dev_release_fence();
    FOR_EACH_LANE(i, bursts)
    receiver_post_burst(worker, i, i * each, min_u32(each, count - i * each),
                        (struct burst_word){.owners = owners, .ends_turn = i + 1 == bursts});
    warp_sync();
    if (lane_is_leader()) {
        worker->bursts += bursts;
        turns_pass_on(worker, owners);
    }
}

// For a receiver on its own. The leader calls it, at the end of each step.
DEVICE void receiver_tell_sender(const struct worker *worker) {
    struct reorder_indices *indices = worker->reorder.indices;
    u64 epoch;
    bytes_copy(&epoch, &worker->epoch, sizeof epoch);
    sys_store(&indices->submitted, worker->submitted);
    sys_store_u64(&indices->epoch, epoch);
}

// For a receiver on its own. Every thread calls it. It starts in the middle of the block, so that
// in a small step the warps that take packets are not held up.
DEVICE void receiver_release_returns(struct worker *worker) {
    const u64 *buffers = returns_slot_of(&worker->returns)->buffers;
    u32 count = worker->returns.header.count;
    u32 own = thread_index() ^ block_size() / 2;
    u32 owner = 0;
    for (u32 first = own; first < count; first += TILE_LOADS * block_size()) {
        u64 loaded[TILE_LOADS];
        UNROLLED
        for (u32 load = 0, i = first; load < TILE_LOADS; load++, i += block_size())
            loaded[load] = sys_load_u64_if(i < count, buffers + min_u32(i, count - 1));
        UNROLLED
        for (u32 load = 0, i = first; load < TILE_LOADS; load++, i += block_size())
            if (i < count)
                release_to_owner(&worker->io, loaded[load], &owner);
    }
}
