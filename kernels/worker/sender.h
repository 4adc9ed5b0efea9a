// The part that owns the send side of a worker's queues. It counts every packet, and passes the
// buffers that are free again to the receiver.
#pragma once

#include "kernels/worker/worker.h"

// Reclaims what the burst of returns can hold beside a batch, and returns how many can be sent.
DEVICE u32 sender_choose_reclaim(struct worker *worker) {
    struct worker_config *config = &worker->config;
    u32 budget = BURST_BUFFERS - BATCH_SIZE;
    u32 least_room = ~0U;
    for (u32 i = 0; i < config->queue_count; i++) {
        struct queue *queue = &config->queues[i];
        queue->moves.reclaimed = min_u32(queue->completed, budget);
        budget -= queue->moves.reclaimed;
        worker->plan.reclaim |= queue->moves.reclaimed != 0;
        least_room =
            min_u32(least_room, queue_room_for_waiting_source(queue, queue->moves.reclaimed));
    }
    return worker_packets_for_room(worker, least_room);
}

// Takes the processors in turn. A flow has only one, so its packets keep their order.
DEVICE void sender_choose_input(struct worker *worker, u32 least_room) {
    struct worker_config *config = &worker->config;
    struct step_plan *plan = &worker->plan;
    for (u32 tries = 0; tries < config->input_count && !plan->count; tries++) {
        plan->source = plan->source + 1 < config->input_count ? plan->source + 1 : 0;
        const struct channel *input = &config->inputs[plan->source];
        plan->count =
            min_u32(channel_left(input), input->label.can_wait ? least_room : (u32)BATCH_SIZE);
    }
}

// A packet is sent and counted under the program that judged it, so while the processors are
// switching the sender goes to and fro.
DEVICE void sender_choose_generation(struct worker *worker) {
    const struct worker_config *config = &worker->config;
    struct step_plan *plan = &worker->plan;
    bool none_to_come = true;
    for (u32 i = 0; i < config->input_count; i++)
        none_to_come &= !channel_left(&config->inputs[i]) ||
                        config->inputs[i].label.generation == worker->wanted_before_poll;
    u32 generation = none_to_come ? worker->wanted_before_poll : worker->generation;
    worker_aim_at(worker, plan->count ? config->inputs[plan->source].label.generation : generation,
                  none_to_come);
    if (plan->switches && plan->count) { // the same input is next
        plan->count = 0;
        plan->source = (plan->source ? plan->source : config->input_count) - 1;
    }
}

DEVICE void sender_plan_step(struct worker *worker) {
    struct worker_config *config = &worker->config;
    struct step_plan *plan = &worker->plan;
    bool drained = config->outputs[0].open && !worker->ended && schedules_empty(&config->schedules);
    worker_attend(worker);
    plan->count = 0;
    plan->reclaim = false;
    if (config->outputs[0].open)
        sender_choose_input(worker, sender_choose_reclaim(worker));
    sender_choose_generation(worker);
    for (u32 i = 0; i < config->input_count; i++)
        drained &= config->inputs[i].label.last && !channel_left(&config->inputs[i]);
    for (u32 i = 0; i < config->queue_count; i++)
        drained &= !queue_in_flight(&config->queues[i]);
    plan->ends = drained;
    worker_finish_plan(worker, drained);
}

DEVICE void sender_return(struct channel *returns, u64 buffer) {
    channel_burst(returns)->buffers[block_atomic_add(&returns->label.count, 1)] = buffer;
}

DEVICE void sender_send(struct worker *worker, u32 count) {
    struct worker_config *config = &worker->config;
    struct batch *batch = &worker->batch;
    const struct channel *input = &config->inputs[worker->plan.source];
    copy_packets(batch->packets, channel_burst(input)->packets + input->taken, count);
    FOR_EACH_THREAD(i, count)
    transmit_admit(config, &batch->packets[i], &worker->plan.egress);
    block_sync();
    worker_transmit(worker, count);
    FOR_EACH_THREAD(i, count)
    if (!transmit_keeps_buffer(&batch->packets[i]))
        sender_return(&config->outputs[0], batch->packets[i].buffer);
}

DEVICE void sender_work(struct worker *worker) {
    struct worker_config *config = &worker->config;
    struct channel *returns = &config->outputs[0];
    u32 count = worker->plan.count;
    for (u32 q = 0; q < config->queue_count; q++)
        FOR_EACH_THREAD(i, config->queues[q].moves.reclaimed)
    sender_return(returns, queue_sent_buffer(&config->queues[q], i));
    if (count)
        sender_send(worker, count);
    block_sync();
    if (thread_is_leader()) {
        returns->label.last = worker->ended = worker->plan.ends;
        channel_seal(returns);
        worker_publish_moves(worker);
        if (returns->label.count || returns->label.last)
            channel_post(returns);
        if (count) {
            worker_note_latency(worker, count, config->inputs[worker->plan.source].label.taken_ns);
            channel_take(&config->inputs[worker->plan.source], count);
        }
    }
    FOR_EACH_THREAD(i, count)
    count_packet(&worker->context, &worker->batch.packets[i]);
}
