// The part that owns the receive side of a worker's queues. It deals packets out to the processors,
// and takes free buffers back from the sender.
#pragma once

#include "kernels/net/address_hash.h"
#include "kernels/worker/worker.h"

// Only the frame's start is read: enough for IPv6 behind several tags and PPPoE.
DEVICE_CALL u32 receiver_choose_processor(const struct packet *arrived, u32 processors) {
    enum { PEEK_VECTORS = 7 };
    struct vec16 start[PEEK_VECTORS];
    struct packet packet = *arrived;
    u32 skew = packet.buffer % VEC16_BYTES;
    packet.length = min_u32(packet.length, sizeof start - VEC16_BYTES);
    packet.data = (u8 *)start + skew;
    for (u32 g = 0; g < PEEK_VECTORS; g++) {
        struct vec16 zero = {0, 0};
        const struct vec16 *source = (const struct vec16 *)(packet.buffer - skew) + g;
        start[g] = g * VEC16_BYTES < skew + packet.length ? sys_load_vec16(source) : zero;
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
    worker_aim_at(worker, worker->wanted_generation, true);
    worker_finish_plan(worker, returns->open && returns->label.last);
}

DEVICE void receiver_deal(struct worker *worker) {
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
        struct packet *burst = channel_burst(output)->packets + output->label.count;
        FOR_EACH_THREAD (i, count)
            batch->sums[i] = batch->packets[i].processor == p;
        u32 total = batch_prefix_sum(batch, count);
        FOR_EACH_THREAD (i, count)
            if (batch->packets[i].processor == p)
                burst[batch->sums[i]] = batch->packets[i];
        if (thread_is_leader()) {
            output->label.taken_ns =
                output->label.count ? output->label.taken_ns : (u32)worker->now_ns;
            output->label.count += total;
            output->label.can_wait |= total && source->can_wait;
        }
    }
    if (thread_is_leader())
        source->moves.received = count;
}

// A burst waits for more only while more is known to be there, and a whole batch still fits.
DEVICE bool receiver_posts(const struct worker *worker, const struct channel *output) {
    const struct step_plan *plan = &worker->plan;
    bool more = plan->count && worker->io.queues[plan->source].arrived > plan->count;
    bool full = output->label.count + BATCH_SIZE > BURST_PACKETS;
    return output->open && (plan->ends || (output->label.count && (full || !more)));
}

DEVICE void receiver_publish(struct worker *worker) {
    for (u32 i = 0; i < worker->output_count; i++) {
        worker->outputs[i].label.last = worker->plan.ends;
        if (receiver_posts(worker, &worker->outputs[i]))
            channel_seal(&worker->outputs[i]);
    }
    worker_publish_moves(worker);
    for (u32 i = 0; i < worker->output_count; i++)
        if (receiver_posts(worker, &worker->outputs[i]))
            channel_post(&worker->outputs[i]);
    if (worker->plan.reclaim)
        channel_take(&worker->inputs[0], worker->inputs[0].label.count);
    worker->ended |= worker->plan.ends;
}

DEVICE void receiver_work(struct worker *worker) {
    struct io *io = &worker->io;
    u32 owner = 0;
    FOR_EACH_THREAD (i, channel_left(&worker->inputs[0]))
        release_to_owner(io, channel_burst(&worker->inputs[0])->buffers[i], &owner);
    if (worker->plan.count)
        receiver_deal(worker);
    block_sync();
    if (thread_is_leader())
        receiver_publish(worker);
}
