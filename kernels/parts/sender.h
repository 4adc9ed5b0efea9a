// The part that owns the send side of a worker's queues. It counts every packet, and passes the
// buffers that are free again to the receiver.
#pragma once

#include "kernels/worker.h"

// Reclaims what the parcel of returns can hold beside a batch, and returns how many can be sent.
DEVICE u32 sender_choose_reclaim(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    u32 budget = PARCEL_BUFFERS - BATCH_SIZE;
    u32 least_room = ~0U;
    for (u32 i = 0; i < plan->queue_count; i++) {
        struct queue *queue = &plan->queues[i];
        queue->moves.reclaimed = min_u32(queue->completed, budget);
        budget -= queue->moves.reclaimed;
        worker->agenda.reclaim |= queue->moves.reclaimed != 0;
        least_room =
            min_u32(least_room, queue_room_for_waiting_source(queue, queue->moves.reclaimed));
    }
    return worker_packets_for_room(worker, least_room);
}

// Takes the processors in turn. A flow has only one, so its packets keep their order.
DEVICE void sender_choose_input(struct worker *worker, u32 least_room) {
    struct worker_plan *plan = &worker->plan;
    struct agenda *agenda = &worker->agenda;
    for (u32 tries = 0; tries < plan->input_count && !agenda->count; tries++) {
        agenda->source = agenda->source + 1 < plan->input_count ? agenda->source + 1 : 0;
        const struct channel *input = &plan->inputs[agenda->source];
        agenda->count =
            min_u32(channel_left(input), input->label.can_wait ? least_room : (u32)BATCH_SIZE);
    }
}

// A packet is sent and counted under the program that judged it, so while the processors are
// switching the sender goes to and fro.
DEVICE void sender_choose_generation(struct worker *worker) {
    const struct worker_plan *plan = &worker->plan;
    struct agenda *agenda = &worker->agenda;
    bool none_to_come = true;
    for (u32 i = 0; i < plan->input_count; i++)
        none_to_come &= !channel_left(&plan->inputs[i]) ||
                        plan->inputs[i].label.generation == worker->wanted_before_poll;
    u32 generation = none_to_come ? worker->wanted_before_poll : worker->generation;
    worker_aim_at(worker,
                  agenda->count ? plan->inputs[agenda->source].label.generation : generation,
                  none_to_come);
    if (agenda->switches && agenda->count) { // the same input is next
        agenda->count = 0;
        agenda->source = (agenda->source ? agenda->source : plan->input_count) - 1;
    }
}

DEVICE void sender_set_agenda(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    struct agenda *agenda = &worker->agenda;
    bool drained = plan->outputs[0].open && !worker->ended && schedules_empty(&plan->schedules);
    worker_attend(worker);
    agenda->count = 0;
    agenda->reclaim = false;
    if (plan->outputs[0].open)
        sender_choose_input(worker, sender_choose_reclaim(worker));
    sender_choose_generation(worker);
    for (u32 i = 0; i < plan->input_count; i++)
        drained &= plan->inputs[i].label.last && !channel_left(&plan->inputs[i]);
    for (u32 i = 0; i < plan->queue_count; i++)
        drained &= !queue_in_flight(&plan->queues[i]);
    agenda->ends = drained;
    worker_conclude_agenda(worker, drained);
}

DEVICE void sender_return(struct channel *returns, u64 buffer) {
    channel_parcel(returns)->buffers[lanes_claim(&returns->label.count, 1)] = buffer;
}

DEVICE void sender_send(struct worker *worker, u32 count) {
    struct worker_plan *plan = &worker->plan;
    struct batch *batch = &worker->batch;
    const struct channel *input = &plan->inputs[worker->agenda.source];
    copy_packets(batch->packets, channel_parcel(input)->packets + input->taken, count);
    FOR_EACH_LANE (i, count)
        transmit_admit(plan, &batch->packets[i], &worker->agenda.egress);
    lanes_sync();
    worker_transmit(worker, count);
    FOR_EACH_LANE (i, count)
        if (!transmit_keeps_buffer(&batch->packets[i]))
            sender_return(&plan->outputs[0], batch->packets[i].buffer);
}

DEVICE void sender_work(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    struct channel *returns = &plan->outputs[0];
    u32 count = worker->agenda.count;
    for (u32 q = 0; q < plan->queue_count; q++)
        FOR_EACH_LANE (i, plan->queues[q].moves.reclaimed)
            sender_return(returns, queue_sent_buffer(&plan->queues[q], i));
    if (count)
        sender_send(worker, count);
    lanes_sync();
    if (lane_leads()) {
        returns->label.last = worker->ended = worker->agenda.ends;
        channel_seal(returns);
        worker_publish_moves(worker);
        if (returns->label.count || returns->label.last)
            channel_post(returns);
        if (count) {
            worker_note_latency(worker, count, plan->inputs[worker->agenda.source].label.taken_ns);
            channel_take(&plan->inputs[worker->agenda.source], count);
        }
    }
    FOR_EACH_LANE (i, count)
        count_packet(&worker->context, &worker->batch.packets[i]);
}
