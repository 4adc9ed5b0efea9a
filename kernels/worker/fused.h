// The work of a fused worker: receive a batch from one queue, run the stages, and send it.
#pragma once

#include "kernels/worker/worker.h"

// Reclaiming costs a trip across PCIe, which waiting packets pay only if there is much to reclaim
// or they need the room.
DEVICE bool fused_choose_reclaim(struct worker *worker) {
    struct io *io = &worker->io;
    u32 count = worker->plan.count;
    bool any = false;
    for (u32 i = 0; i < io->queue_count; i++) {
        struct queue *queue = &io->queues[i];
        if (!count || queue->completed >= BATCH_SIZE / 2 ||
            worker_packets_for_room(worker, queue_send_room(queue, 0)) < count)
            queue->pending.reclaimed = queue->completed;
        any |= queue->pending.reclaimed != 0;
    }
    return any;
}

// `drain_commanded` must date from before the poll, or a packet that arrived just ahead of the
// command could be missed.
DEVICE void fused_plan_step(struct worker *worker, bool drain_commanded) {
    const struct io *io = &worker->io;
    u32 least_room = ~0U;
    bool drained = drain_commanded && !hooks_hold_packets(worker);
    worker_maintain_queues(worker);
    for (u32 i = 0; i < io->queue_count; i++) {
        const struct queue *queue = &io->queues[i];
        least_room = min_u32(least_room, queue_room_for_waiting_source(queue, queue->completed));
        drained &= !queue->arrived && !queue_in_flight(queue);
    }
    worker_choose_source(worker, worker_packets_for_room(worker, least_room));
    worker->plan.reclaim = fused_choose_reclaim(worker);
    worker_set_generation(worker, worker->wanted_generation, true);
    worker_finish_plan(worker, drained);
}

// Returns the number of packets.
DEVICE u32 fused_handle_batch(struct worker *worker) {
    struct io *io = &worker->io;
    struct step_plan *plan = &worker->plan;
    struct batch *batch = &worker->batch;
    struct queue *source = &io->queues[plan->source];

    FOR_EACH_THREAD (i, plan->count)
        io_receive(source, i, &batch->packets[i], worker->now_ns);
    hooks_before_copy(worker);
    u32 count = staging_load(&worker->staging, batch, plan->count, io->program->needs_flows);

    process_batch(&worker->context, batch, count);
    hooks_after_stages(worker, count);
    FOR_EACH_THREAD (i, count)
        transmit_admit(io, &batch->packets[i], &plan->egress);
    block_sync();

    worker_transmit(worker, count);
    FOR_EACH_THREAD (i, count) {
        const struct packet *packet = &batch->packets[i];
        if (hooks_watch_packets(worker))
            hooks_see_packet(worker, packet);
        if (!transmit_keeps_buffer(packet))
            queue_release(source, packet->buffer);
    }
    if (thread_is_leader()) {
        source->pending.received = count;
        worker->batch_limit = worker_next_batch_limit(worker->batch_limit, plan->count, count);
    }
    return count;
}

DEVICE void fused_work(struct worker *worker) {
    struct io *io = &worker->io;
    const struct step_plan *plan = &worker->plan;
    for (u32 i = 0; plan->reclaim && i < io->queue_count; i++)
        transmit_reclaim(io, &io->queues[i]);
    u32 count = plan->count ? fused_handle_batch(worker) : 0;
    block_sync();
    if (thread_is_leader()) {
        worker_publish_queues(worker);
        worker_note_latency(worker, count, worker->now_ns);
    }
    // Counting comes after the doorbell, where no packet waits for it.
    FOR_EACH_THREAD (i, count)
        count_packet(&worker->context, &worker->batch.packets[i]);
}
