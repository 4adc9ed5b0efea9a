// The part that runs the stages. It sees records and frames, and never a ring.
#pragma once

#include "kernels/worker/worker.h"

DEVICE void processor_plan_step(struct worker *worker) {
    const struct worker_config *config = &worker->config;
    const struct channel *input = &config->inputs[0];
    struct step_plan *plan = &worker->plan;
    bool in_burst = input->open && input->taken;
    worker_aim_at(worker, in_burst ? worker->generation : worker->wanted_generation, true);
    bool ready = input->open && config->outputs[0].open && !plan->switches;
    worker->now_ns = clock_wall_ns();
    plan->count = ready ? min_u32(channel_left(input), worker_batch_limit(worker)) : 0;
    plan->ends = ready && !channel_left(input); // a burst with nothing but its label
    worker_finish_plan(worker, worker->ended);
}

// The taps should see the drop that the sender is bound to make.
DEVICE_CALL void processor_show_taps(const struct worker *worker, struct packet *packet) {
    if (packet->outcome.verdict == VERDICT_FORWARD && transmit_obstacle(&worker->config, packet))
        packet_drop(packet, transmit_obstacle(&worker->config, packet));
    taps_see(&worker->context, packet);
}

// Returns the number of packets.
DEVICE u32 processor_judge(struct worker *worker) {
    struct worker_config *config = &worker->config;
    struct batch *batch = &worker->batch;
    u32 taken = config->inputs[0].taken;
    copy_packets(batch->packets, channel_burst(&config->inputs[0])->packets + taken,
                 worker->plan.count);
    u32 count =
        staging_load(&worker->staging, batch, worker->plan.count, config->program->needs_flows);
    process_batch(&worker->context, batch, count);
    if (schedules_are_replayed(config))
        schedules_rehearse(config, batch, count);
    FOR_EACH_THREAD(i, count) {
        struct packet *packet = &batch->packets[i];
        if (events_wanted(&config->events))
            events_record(&config->events, i, packet);
        if (taps_watch(&config->taps))
            processor_show_taps(worker, packet);
        if (packet->outcome.verdict == VERDICT_FORWARD ||
            packet->outcome.verdict == VERDICT_RESPOND)
            staging_write_back(packet);
        packet->data = (u8 *)packet->buffer;
        packet->changed_end = 0;
    }
    block_sync();
    copy_packets(channel_burst(&config->outputs[0])->packets + taken, batch->packets, count);
    return count;
}

// Each burst that comes in goes out as one, with the same label.
DEVICE void processor_work(struct worker *worker) {
    struct worker_config *config = &worker->config;
    struct channel *input = &config->inputs[0];
    struct channel *output = &config->outputs[0];
    u32 count = worker->plan.count ? processor_judge(worker) : 0;
    if (!thread_is_leader())
        return;
    worker->batch_limit = worker_next_batch_limit(worker->batch_limit, worker->plan.count, count);
    output->label = input->label;
    output->label.generation = worker->generation;
    channel_seal(output);
    sys_release_fence();
    if (events_wanted(&config->events))
        events_advance(&config->events, count);
    if (config->taps.live)
        taps_advance(&config->taps, &config->events);
    if (channel_take(input, count)) {
        channel_post(output);
        worker->ended = output->label.last;
    }
}
