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
    struct worker_config *config = &worker->config;
    struct step_plan *plan = &worker->plan;
    const struct channel *returns = &config->inputs[0];
    bool can_post = !worker->ended;
    bool quiet = true;
    worker_attend(worker);
    for (u32 i = 0; i < config->output_count; i++)
        can_post &= config->outputs[i].open;
    for (u32 i = 0; i < config->queue_count; i++)
        quiet &= !config->queues[i].arrived;
    plan->count = 0;
    if (can_post)
        worker_choose_source(worker, BATCH_SIZE);
    plan->reclaim = returns->open;
    plan->ends = can_post && drain_commanded && quiet;
    worker_aim_at(worker, worker->wanted_generation, true);
    worker_finish_plan(worker, returns->open && returns->label.last);
}

DEVICE void receiver_deal(struct worker *worker) {
    struct worker_config *config = &worker->config;
    struct batch *batch = &worker->batch;
    struct queue *source = &config->queues[worker->plan.source];
    u32 count = worker->plan.count;
    FOR_EACH_THREAD(i, count) {
        struct packet *packet = &batch->packets[i];
        queue_receive(source, i, packet, worker->now_ns);
        packet->processor =
            config->output_count > 1 ? receiver_choose_processor(packet, config->output_count) : 0;
    }
    for (u32 p = 0; p < config->output_count; p++) {
        struct channel *output = &config->outputs[p];
        struct packet *burst = channel_burst(output)->packets + output->label.count;
        FOR_EACH_THREAD(i, count)
        batch->sums[i] = batch->packets[i].processor == p;
        u32 total = block_prefix_sum(batch->sums, count);
        FOR_EACH_THREAD(i, count)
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
    bool more = plan->count && worker->config.queues[plan->source].arrived > plan->count;
    bool full = output->label.count + BATCH_SIZE > BURST_PACKETS;
    return output->open && (plan->ends || (output->label.count && (full || !more)));
}

DEVICE void receiver_publish(struct worker *worker) {
    struct worker_config *config = &worker->config;
    for (u32 i = 0; i < config->output_count; i++) {
        config->outputs[i].label.last = worker->plan.ends;
        if (receiver_posts(worker, &config->outputs[i]))
            channel_seal(&config->outputs[i]);
    }
    worker_publish_moves(worker);
    for (u32 i = 0; i < config->output_count; i++)
        if (receiver_posts(worker, &config->outputs[i]))
            channel_post(&config->outputs[i]);
    if (worker->plan.reclaim)
        channel_take(&config->inputs[0], config->inputs[0].label.count);
    worker->ended |= worker->plan.ends;
}

DEVICE void receiver_work(struct worker *worker) {
    struct worker_config *config = &worker->config;
    u32 owner = 0;
    FOR_EACH_THREAD(i, channel_left(&config->inputs[0]))
    release_to_owner(config, channel_burst(&config->inputs[0])->buffers[i], &owner);
    if (worker->plan.count)
        receiver_deal(worker);
    block_sync();
    if (thread_is_leader())
        receiver_publish(worker);
}
