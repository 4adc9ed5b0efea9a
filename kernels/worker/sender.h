// The part that owns the send side of a worker's queues. It counts every packet, and passes the
// buffers that are free again to the receiver.
#pragma once

#include "kernels/worker/worker.h"

// Reclaims as many buffers as fit in the return burst beside a batch's. Returns the room to send.
DEVICE u32 sender_choose_reclaim(struct worker *worker) {
    struct io *io = &worker->io;
    u32 budget = BURST_BUFFERS - BATCH_SIZE;
    u32 least_room = ~0U;
    for (u32 i = 0; i < io->queue_count; i++) {
        struct queue *queue = &io->queues[i];
        queue->pending.reclaimed = min_u32(queue->completed, budget);
        budget -= queue->pending.reclaimed;
        worker->plan.reclaim |= queue->pending.reclaimed != 0;
        least_room =
            min_u32(least_room, queue_room_for_waiting_source(queue, queue->pending.reclaimed));
    }
    return worker_packets_for_room(worker, least_room);
}

// Takes the processors round-robin. A flow has only one, so its packets keep their order.
DEVICE void sender_choose_input(struct worker *worker, u32 least_room) {
    struct step_plan *plan = &worker->plan;
    for (u32 tries = 0; tries < worker->input_count && !plan->count; tries++) {
        plan->source = plan->source + 1 < worker->input_count ? plan->source + 1 : 0;
        const struct channel *input = &worker->inputs[plan->source];
        plan->count =
            min_u32(channel_left(input), input->header.can_wait ? least_room : (u32)BATCH_SIZE);
    }
}

// A packet is sent and counted under the program that processed it. So during a reload the sender
// alternates between two programs, until every processor has switched.
DEVICE void sender_choose_generation(struct worker *worker) {
    struct step_plan *plan = &worker->plan;
    bool none_to_come = true;
    for (u32 i = 0; i < worker->input_count; i++)
        none_to_come &= !channel_left(&worker->inputs[i]) ||
                        worker->inputs[i].header.generation == worker->wanted_before_poll;
    u32 generation = none_to_come ? worker->wanted_before_poll : worker->generation;
    worker_set_generation(worker,
                          plan->count ? worker->inputs[plan->source].header.generation : generation,
                          none_to_come);
    if (plan->switches && plan->count) { // the same input is next
        plan->count = 0;
        plan->source = (plan->source ? plan->source : worker->input_count) - 1;
    }
}

DEVICE void sender_plan_step(struct worker *worker) {
    struct io *io = &worker->io;
    struct step_plan *plan = &worker->plan;
    bool drained = worker->outputs[0].open && !worker->ended && !hooks_hold_packets(worker);
    worker_maintain_queues(worker);
    plan->count = 0;
    plan->reclaim = false;
    if (worker->outputs[0].open)
        sender_choose_input(worker, sender_choose_reclaim(worker));
    sender_choose_generation(worker);
    for (u32 i = 0; i < worker->input_count; i++)
        drained &= worker->inputs[i].header.last && !channel_left(&worker->inputs[i]);
    for (u32 i = 0; i < io->queue_count; i++)
        drained &= !queue_in_flight(&io->queues[i]);
    plan->ends = drained;
    worker_finish_plan(worker, drained);
}

DEVICE void sender_return(struct channel *returns, u64 buffer) {
    channel_burst(returns)->buffers[block_atomic_add(&returns->header.count, 1)] = buffer;
}

DEVICE void sender_send(struct worker *worker, u32 count) {
    struct io *io = &worker->io;
    struct batch *batch = &worker->batch;
    const struct channel *input = &worker->inputs[worker->plan.source];
    copy_packets(batch->packets, channel_burst(input)->packets + input->taken, count);
    FOR_EACH_THREAD (i, count)
        transmit_admit(io, &batch->packets[i], &worker->plan.egress);
    block_sync();
    worker_transmit(worker, count);
    FOR_EACH_THREAD (i, count)
        if (!transmit_keeps_buffer(&batch->packets[i]))
            sender_return(&worker->outputs[0], batch->packets[i].buffer);
}

DEVICE void sender_work(struct worker *worker) {
    struct io *io = &worker->io;
    struct channel *returns = &worker->outputs[0];
    u32 count = worker->plan.count;
    for (u32 q = 0; q < io->queue_count; q++)
        FOR_EACH_THREAD (i, io->queues[q].pending.reclaimed)
            sender_return(returns, queue_sent_buffer(&io->queues[q], i));
    if (count)
        sender_send(worker, count);
    block_sync();
    if (thread_is_leader()) {
        returns->header.last = worker->ended = worker->plan.ends;
        channel_seal(returns);
        worker_publish_queues(worker);
        if (returns->header.count || returns->header.last)
            channel_post(returns);
        if (count) {
            worker_note_latency(worker, count, worker->inputs[worker->plan.source].header.taken_ns);
            channel_take(&worker->inputs[worker->plan.source], count);
        }
    }
    FOR_EACH_THREAD (i, count)
        count_packet(&worker->context, &worker->batch.packets[i]);
}
