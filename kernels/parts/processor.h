// The part that runs the stages. It sees records and frames, and never a ring.
#pragma once

#include "kernels/worker.h"

DEVICE void processor_set_agenda(struct worker *worker) {
    const struct worker_plan *plan = &worker->plan;
    const struct channel *input = &plan->inputs[0];
    struct agenda *agenda = &worker->agenda;
    bool in_parcel = input->open && input->taken;
    worker_aim_at(worker, in_parcel ? worker->generation : worker->wanted_generation, true);
    bool ready = input->open && plan->outputs[0].open && !agenda->switches;
    worker->now_ns = lane_clock_ns();
    agenda->count = ready ? min_u32(channel_left(input), worker_batch_limit(worker)) : 0;
    agenda->ends = ready && !channel_left(input); // a parcel with nothing but its label
    worker_conclude_agenda(worker, worker->ended);
}

// The taps should see the drop that the sender is bound to make.
DEVICE_CALL void processor_show_taps(const struct worker *worker, struct packet *packet) {
    if (packet->outcome.verdict == VERDICT_FORWARD && transmit_obstacle(&worker->plan, packet))
        packet_drop(packet, transmit_obstacle(&worker->plan, packet));
    taps_see(&worker->context, packet);
}

// Returns the number of packets.
DEVICE u32 processor_judge(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    struct batch *batch = &worker->batch;
    u32 taken = plan->inputs[0].taken;
    copy_packets(batch->packets, channel_parcel(&plan->inputs[0])->packets + taken,
                 worker->agenda.count);
    u32 count =
        staging_load(&worker->staging, batch, worker->agenda.count, plan->program->needs_flows);
    process_batch(&worker->context, batch, count);
    if (plan_rehearses(plan))
        schedules_rehearse(plan, batch, count);
    FOR_EACH_LANE (i, count) {
        struct packet *packet = &batch->packets[i];
        if (events_wanted(&plan->events))
            events_record(&plan->events, i, packet);
        if (taps_watch(&plan->taps))
            processor_show_taps(worker, packet);
        if (packet->outcome.verdict == VERDICT_FORWARD ||
            packet->outcome.verdict == VERDICT_RESPOND)
            staging_write_back(packet);
        packet->data = (u8 *)packet->buffer;
        packet->changed_end = 0;
    }
    lanes_sync();
    copy_packets(channel_parcel(&plan->outputs[0])->packets + taken, batch->packets, count);
    return count;
}

// Each parcel that comes in goes out as one, with the same label.
DEVICE void processor_work(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    struct channel *input = &plan->inputs[0];
    struct channel *output = &plan->outputs[0];
    u32 count = worker->agenda.count ? processor_judge(worker) : 0;
    if (!lane_leads())
        return;
    worker->batch_limit = worker_next_batch_limit(worker->batch_limit, worker->agenda.count, count);
    output->label = input->label;
    output->label.generation = worker->generation;
    channel_seal(output);
    outside_release_fence();
    if (events_wanted(&plan->events))
        events_advance(&plan->events, count);
    if (plan->taps.live)
        taps_advance(&plan->taps, &plan->events);
    if (channel_take(input, count)) {
        channel_post(output);
        worker->ended = output->label.last;
    }
}
