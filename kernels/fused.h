// The step of a fused worker: poll, receive a batch from one queue, judge it, send it, and publish
// the indices.
#pragma once

#include "kernels/worker.h"

// Reclaiming costs a trip across PCIe, which waiting packets pay only if there is much to reclaim
// or they need the room.
DEVICE bool fused_choose_reclaim(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    u32 count = worker->agenda.count;
    bool any = false;
    for (u32 i = 0; i < plan->queue_count; i++) {
        struct queue *queue = &plan->queues[i];
        if (!count || queue->completed >= BATCH_SIZE / 2 ||
            worker_packets_for_room(worker, queue_send_room(queue, 0)) < count)
            queue->moves.reclaimed = queue->completed;
        any |= queue->moves.reclaimed != 0;
    }
    return any;
}

// `drain_ordered` must date from before the poll, or a packet that arrived just ahead of the order
// could be missed.
DEVICE void fused_set_agenda(struct worker *worker, bool drain_ordered) {
    const struct worker_plan *plan = &worker->plan;
    u32 least_room = ~0U;
    bool drained = drain_ordered && (plan->repeatable || schedules_empty(&plan->schedules));
    worker_attend(worker);
    for (u32 i = 0; i < plan->queue_count; i++) {
        const struct queue *queue = &plan->queues[i];
        least_room = min_u32(least_room, queue_room_for_waiting_source(queue, queue->completed));
        drained &= !queue->arrived && !queue_in_flight(queue);
    }
    worker_choose_source(worker, worker_packets_for_room(worker, least_room));
    worker->agenda.reclaim = fused_choose_reclaim(worker);
    worker_aim_at(worker, worker->wanted_generation, true);
    worker_conclude_agenda(worker, drained);
}

// Returns the number of packets.
DEVICE u32 fused_handle_batch(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    struct agenda *agenda = &worker->agenda;
    struct batch *batch = &worker->batch;
    struct queue *source = &plan->queues[agenda->source];

    FOR_EACH_LANE (i, agenda->count)
        queue_receive(source, i, &batch->packets[i], worker->now_ns);
    schedules_give_way(&plan->schedules);
    u32 count = staging_load(&worker->staging, batch, agenda->count, plan->program->needs_flows);

    process_batch(&worker->context, batch, count);
    if (plan_rehearses(plan))
        schedules_rehearse(plan, batch, count);
    FOR_EACH_LANE (i, count)
        transmit_admit(plan, &batch->packets[i], &agenda->egress);
    lanes_sync();

    worker_transmit(worker, count);
    FOR_EACH_LANE (i, count) {
        const struct packet *packet = &batch->packets[i];
        if (events_wanted(&plan->events))
            events_record(&plan->events, i, packet);
        if (taps_watch(&plan->taps))
            taps_see(&worker->context, packet);
        if (!transmit_keeps_buffer(packet))
            queue_release(source, packet->buffer);
    }
    if (lane_leads()) {
        source->moves.received = count;
        worker->batch_limit = worker_next_batch_limit(worker->batch_limit, agenda->count, count);
    }
    return count;
}

// Every lane calls it, and gets the same answer.
DEVICE enum step fused_step(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    const struct agenda *agenda = &worker->agenda;
    bool drain_ordered = lane_leads() && worker->order == ORDER_DRAIN;
    worker_poll(worker);
    lanes_sync();
    if (lane_leads())
        fused_set_agenda(worker, drain_ordered);
    lanes_sync();

    enum step step = (enum step)agenda->step;
    if (agenda_has_work(agenda)) {
        for (u32 i = 0; agenda->reclaim && i < plan->queue_count; i++)
            transmit_reclaim(plan, &plan->queues[i]);
        u32 count = agenda->count ? fused_handle_batch(worker) : 0;
        lanes_sync();
        if (lane_leads()) {
            worker_publish_moves(worker);
            worker_note_latency(worker, count, worker->now_ns);
        }
        // Counting comes after the doorbell, where no packet waits for it.
        FOR_EACH_LANE (i, count)
            count_packet(&worker->context, &worker->batch.packets[i]);
        lanes_sync();
    }
    step = worker_serve_schedules(worker, step);
    worker_finish_step(worker);
    return step;
}
