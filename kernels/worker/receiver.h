// The part that owns the receive side of a worker's queues. It distributes packets to the
// processors, and takes free buffers back from the sender.
#pragma once

#include "kernels/worker/worker.h"

// Only the frame's start is read: enough for IPv6 behind several tags and PPPoE.
DEVICE_CALL u32 receiver_choose_processor(const struct packet *arrived, u32 processors) {
    enum { PEEK_VECTORS = 7 };
    struct vec16 start[PEEK_VECTORS];
    struct packet packet = *arrived;
    u32 skew = packet.buffer % VEC16_BYTES;
    packet.length = min_u32(packet.length, sizeof start - VEC16_BYTES);
    packet.data = (u8 *)start + skew;
    for (u32 v = 0; v < PEEK_VECTORS; v++) {
        struct vec16 zero = {0};
        const struct vec16 *source = (const struct vec16 *)(packet.buffer - skew) + v;
        start[v] = v * VEC16_BYTES < skew + packet.length ? sys_load_vec16(source) : zero;
    }
    packet_parse(&packet);
    return (address_hash(packet.data, &packet.headers) >> 24) * processors >> 8;
}

DEVICE void receiver_plan_step(struct worker *worker, bool drain_commanded) {
    struct io *io = &worker->io;
    struct step_plan *plan = &worker->plan;
    const struct channel *returns = &worker->inputs[0];
    bool can_post = !worker->ended;
    bool quiet = true;
    worker_maintain_queues(worker);
    for (u32 i = 0; i < worker->output_count; i++)
        can_post &= worker->outputs[i].open;
    for (u32 i = 0; i < io->queue_count; i++)
        quiet &= !io->queues[i].arrived;
    plan->count = 0;
    if (can_post)
        worker_choose_source(worker, BATCH_SIZE);
    plan->reclaim = returns->open;
    plan->ends = can_post && drain_commanded && quiet;
    worker_set_generation(worker, worker->wanted_generation, true);
    worker_finish_plan(worker, returns->open && returns->header.last);
}

DEVICE void receiver_distribute(struct worker *worker) {
    struct io *io = &worker->io;
    struct batch *batch = &worker->batch;
    struct queue *source = &io->queues[worker->plan.source];
    u32 count = worker->plan.count;
    FOR_EACH_THREAD (i, count) {
        struct packet *packet = &batch->packets[i];
        io_receive(source, i, packet, worker->now_ns);
        packet->processor =
            worker->output_count > 1 ? receiver_choose_processor(packet, worker->output_count) : 0;
    }
    for (u32 p = 0; p < worker->output_count; p++) {
        struct channel *output = &worker->outputs[p];
        struct packet *burst = channel_burst(output)->packets + output->header.count;
        FOR_EACH_THREAD (i, count)
            batch->sums[i] = batch->packets[i].processor == p;
        u32 total = batch_prefix_sum(batch, count);
        FOR_EACH_THREAD (i, count)
            if (batch->packets[i].processor == p)
                burst[batch->sums[i]] = batch->packets[i];
        if (thread_is_leader()) {
            output->header.taken_ns =
                output->header.count ? output->header.taken_ns : (u32)worker->now_ns;
            output->header.count += total;
            output->header.can_wait |= total && source->can_wait;
        }
    }
    if (thread_is_leader())
        source->pending.received = count;
}

// Whether to post the burst now. It stays open only while more packets wait and a batch still fits.
DEVICE bool receiver_posts(const struct worker *worker, const struct channel *output) {
    const struct step_plan *plan = &worker->plan;
    bool more = plan->count && worker->io.queues[plan->source].arrived > plan->count;
    bool full = output->header.count + BATCH_SIZE > BURST_PACKETS;
    return output->open && (plan->ends || (output->header.count && (full || !more)));
}

DEVICE void receiver_publish(struct worker *worker) {
    for (u32 i = 0; i < worker->output_count; i++) {
        worker->outputs[i].header.last = worker->plan.ends;
        if (receiver_posts(worker, &worker->outputs[i]))
            channel_seal(&worker->outputs[i]);
    }
    worker_publish_queues(worker);
    for (u32 i = 0; i < worker->output_count; i++)
        if (receiver_posts(worker, &worker->outputs[i]))
            channel_post(&worker->outputs[i]);
    if (worker->plan.reclaim)
        channel_take(&worker->inputs[0], worker->inputs[0].header.count);
    worker->ended |= worker->plan.ends;
}

DEVICE void receiver_work(struct worker *worker) {
    struct io *io = &worker->io;
    u32 owner = 0;
    FOR_EACH_THREAD (i, channel_left(&worker->inputs[0]))
        release_to_owner(io, channel_burst(&worker->inputs[0])->buffers[i], &owner);
    if (worker->plan.count)
        receiver_distribute(worker);
    block_sync();
    if (thread_is_leader())
        receiver_publish(worker);
}
