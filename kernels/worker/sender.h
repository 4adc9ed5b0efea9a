// Retires packets in the order in which they arrived: sends them, or frees their buffers.
#pragma once

#include "kernels/worker/results.h"

// A sender on its own fills one slot of `returns` in a step, with at most so many buffers that it
// has reclaimed, and as many of packets that it has dropped. Short steps may have begun the slot.
DEVICE u32 sender_most_returned(const struct worker *worker) {
    return (returns_capacity(&worker->reorder) - worker->returns.header.count) / 2;
}

// For a sender on its own. One thread calls it.
DEVICE void sender_poll_receiver(struct worker *worker) {
    const struct reorder_indices *indices = worker->reorder.indices;
    u64 epoch = sys_load_u64(&indices->epoch);
    u32 submitted = sys_load(&indices->submitted);
    // Packets may have been sent before the receiver has told of them.
    worker->submitted = seq_max(submitted, worker->progress.retired);
    bytes_copy(&worker->epoch, &epoch, sizeof epoch);
}

// Reclaiming costs a trip across PCIe, which waiting packets pay only if there is much to reclaim
// or they need the room. It also sets the limit up to which packets are then sure to fit on any
// send ring.
DEVICE void sender_choose_reclaim(struct worker *worker, u32 budget) {
    enum { MOST_ROOM = 1 << 20 };
    struct io *io = &worker->io;
    u32 waiting = worker_in_flight(worker);
    u32 least_room = MOST_ROOM;
    for (u32 i = 0; i < io->queue_count && worker_receives(worker); i++)
        waiting += min_u32(io->queues[i].arrived, BATCH_SIZE);
    u32 frames_each = hooks_frames_for_packet(worker);
    for (u32 i = 0; i < io->queue_count; i++) {
        struct gw_raw_queue *queue = &io->queues[i];
        if (queue->completed && (!waiting || queue->completed >= BATCH_SIZE / 2 ||
                                 gw_raw_send_room(queue, 0) < waiting * frames_each)) {
            queue->pending.reclaimed = min_u32(queue->completed, budget);
            budget -= queue->pending.reclaimed;
            worker->plan.reclaim = true;
        }
        least_room =
            min_u32(least_room, gw_raw_room_for_waiting_source(queue, queue->pending.reclaimed));
    }
    worker->progress.limit = worker->progress.retired + (least_room >> (frames_each - 1));
}

// Returns whether no packet is left, on the way or on a send ring.
DEVICE bool sender_plan(struct worker *worker) {
    const struct io *io = &worker->io;
    struct step_plan *plan = &worker->plan;
    bool apart = !worker_receives(worker);
    hooks_watch(worker);
    if (apart && !worker->returns.open)
        return false;
    u32 budget = apart ? sender_most_returned(worker) : ~0U;
    plan->reclaim = apart && worker->returns.header.count;
    sender_choose_reclaim(worker, budget);
    // A packet is sent and counted under the program that processed it.
    plan->switches = worker->epoch.generation != worker->running.generation &&
                     (int)(worker->progress.retired - worker->epoch.first_seqn) >= 0;
    if (!plan->switches && !hooks_hold_back(worker))
        plan->to_retire = min_u32(worker_in_flight(worker), min_u32(budget, MOST_RESULTS));
    bool empty = !worker_in_flight(worker) && !hooks_hold_packets(worker);
    for (u32 i = 0; i < io->queue_count; i++)
        empty &= !gw_raw_in_flight(&io->queues[i]);
    return empty;
}

// The leader calls it at the end of each step, once the retired slots have been read and fenced.
DEVICE void sender_tell_others(const struct worker *worker) {
    u64 progress;
    bytes_copy(&progress, &worker->progress, sizeof progress);
    sys_store_u64(&worker->reorder.indices->progress, progress);
}

// Every thread calls it. Each starts several loads before it waits for the first.
DEVICE void sender_reclaim(struct worker *worker, u32 loads) {
    const struct io *io = &worker->io;
    u32 owner = 0;
    for (const struct gw_raw_queue *queue = io->queues; queue < io->queues + io->queue_count;
         queue++) {
        u32 count = queue->pending.reclaimed;
        for (u32 first = thread_index(); first < count; first += loads * block_size()) {
            u64 entries[RING_LOADS];
            UNROLLED
            for (u32 load = 0, i = first; load < loads; load++, i += block_size())
                entries[load] = gw_raw_load_sent(queue, i, i < count);
            UNROLLED
            for (u32 load = 0, i = first; load < loads; load++, i += block_size())
                if (i < count)
                    sender_release(worker, gw_raw_sent_buffer(queue, entries[load]), &owner);
        }
    }
}

// Makes a packet's record from a result that has none. Its frame stays where it is.
DEVICE void packet_of_result(struct packet *packet, struct result result) {
    packet_arrive(packet, result.buffer, result.length, result.port, 0);
    packet->data = (u8 *)(u64)result.buffer;
    packet->egress = result.egress;
    packet->pipeline = result.pipeline;
    packet->outcome.verdict = result.verdict;
    packet->outcome.reason = result.reason;
    packet->headers.tag_bytes = result.beyond_mtu - ETHERNET_BYTES;
}

// Every thread calls it, for results that are ready. Returns how many records the batch now has.
DEVICE u32 sender_load_records(struct worker *worker, u32 ready) {
    const struct reorder *reorder = &worker->reorder;
    u32 retired = worker->progress.retired;
    u32 count = min_u32(ready, BATCH_SIZE);
    if (tap_is_live(&worker->taps, TAP_REPLAY))
        count = min_u32(count, arena_packets(reorder) - retired % arena_packets(reorder));
    FOR_EACH_THREAD (i, count) {
        u32 slot = (retired + i) & reorder->mask;
        struct result result = result_of(sys_load_vec16(&reorder->results[slot]));
        if (result.written == WROTE_RECORD)
            bytes_copy_words(&worker->batch.packets[i], &reorder->finished[slot],
                             sizeof(struct packet));
        else
            packet_of_result(&worker->batch.packets[i], result);
    }
    block_sync();
    return count;
}

// Every thread calls it, for a batch of records that have their verdicts.
DEVICE void sender_send_records(struct worker *worker, u32 count) {
    struct io *io = &worker->io;
    struct batch *batch = &worker->batch;
    struct queue_bits *egress = &worker->plan.egress;
    hooks_after_stages(worker, count);
    FOR_EACH_THREAD (i, count)
        transmit_admit(io, &batch->packets[i], egress);
    block_sync();
    hooks_before_send(worker, count);
    for (u32 queue = 0; queue < io->queue_count; queue++)
        if (egress->words[queue / 32] >> queue % 32 & 1)
            transmit_on(io, queue, batch, count);
    hooks_see_batch(worker, count);
    u32 owner = worker->plan.source;
    FOR_EACH_THREAD (i, count)
        if (!transmit_keeps_buffer(&batch->packets[i]))
            sender_release(worker, batch->packets[i].buffer, &owner);
}

// Out of line, since most packets take the fast path. Returns how many it has retired.
DEVICE_CALL u32 sender_retire_records(struct worker *worker, u32 ready) {
    u32 count = sender_load_records(worker, ready);
    sender_send_records(worker, count);
    return count;
}
