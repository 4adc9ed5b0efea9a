// The part that runs the stages. It sees records and frames, and never a ring.
#pragma once

#include "kernels/worker/worker.h"

DEVICE void processor_plan_step(struct worker *worker) {
    const struct channel *input = &worker->inputs[0];
    struct step_plan *plan = &worker->plan;
    bool in_burst = input->open && input->taken;
    worker_set_generation(worker, in_burst ? worker->generation : worker->wanted_generation, true);
    bool ready = input->open && worker->outputs[0].open && !plan->switches;
    worker->now_ns = clock_wall_ns();
    plan->count = ready ? min_u32(channel_left(input), hooks_batch_limit(worker)) : 0;
    plan->ends = ready && !channel_left(input); // a burst with nothing but its header
    worker_finish_plan(worker, worker->ended);
}

// The taps should see the drop that the sender is bound to make.
DEVICE_CALL void processor_show_packet(struct worker *worker, struct packet *packet) {
    if (packet->outcome.verdict == VERDICT_FORWARD && transmit_drop_reason(&worker->io, packet))
        packet_drop(packet, transmit_drop_reason(&worker->io, packet));
    hooks_see_packet(worker, packet);
}

// Returns the number of packets.
DEVICE u32 processor_run_stages(struct worker *worker) {
    struct io *io = &worker->io;
    struct batch *batch = &worker->batch;
    u32 taken = worker->inputs[0].taken;
    copy_packets(batch->packets, channel_burst(&worker->inputs[0])->packets + taken,
                 worker->plan.count);
    u32 count = staging_load(&worker->staging, batch, worker->plan.count, io->program->needs_flows);
    process_batch(&worker->context, batch, count);
    hooks_after_stages(worker, count);
    FOR_EACH_THREAD (i, count) {
        struct packet *packet = &batch->packets[i];
        if (hooks_watch_packets(worker))
            processor_show_packet(worker, packet);
        if (packet->outcome.verdict == VERDICT_FORWARD ||
            packet->outcome.verdict == VERDICT_RESPOND)
            staging_write_back(packet);
        packet->data = (u8 *)packet->buffer;
        packet->changed_end = 0;
    }
    block_sync();
    copy_packets(channel_burst(&worker->outputs[0])->packets + taken, batch->packets, count);
    return count;
}

// Each burst that comes in goes out as one, with the same header.
DEVICE void processor_work(struct worker *worker) {
    struct channel *input = &worker->inputs[0];
    struct channel *output = &worker->outputs[0];
    u32 count = worker->plan.count ? processor_run_stages(worker) : 0;
    if (!thread_is_leader())
        return;
    worker->batch_limit = worker_next_batch_limit(worker->batch_limit, worker->plan.count, count);
    output->header = input->header;
    output->header.generation = worker->generation;
    channel_seal(output);
    sys_release_fence();
    hooks_publish(worker);
    if (channel_take(input, count)) {
        channel_post(output);
        worker->ended = output->header.last;
    }
}
