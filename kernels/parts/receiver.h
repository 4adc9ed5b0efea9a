// The part that owns the receive side of a worker's queues. It deals packets out to the processors,
// and takes free buffers back from the sender.
#pragma once

#include "kernels/address_hash.h"
#include "kernels/worker.h"

// Only the frame's start is read: enough for IPv6 behind several tags and PPPoE.
DEVICE_CALL u32 receiver_choose_processor(const struct packet *arrived, u32 processors) {
    enum { PEEK_GRANULES = 7 };
    struct granule start[PEEK_GRANULES];
    struct packet packet = *arrived;
    u32 skew = packet.buffer % GRANULE_BYTES;
    packet.length = min_u32(packet.length, sizeof start - GRANULE_BYTES);
    packet.data = (u8 *)start + skew;
    for (u32 g = 0; g < PEEK_GRANULES; g++) {
        struct granule zero = {0, 0};
        const struct granule *source = (const struct granule *)(packet.buffer - skew) + g;
        start[g] = g * GRANULE_BYTES < skew + packet.length ? outside_load_granule(source) : zero;
    }
    packet_parse(&packet);
    return (address_hash(packet.data, &packet.headers) >> 24) * processors >> 8;
}

DEVICE void receiver_set_agenda(struct worker *worker, bool drain_ordered) {
    struct worker_plan *plan = &worker->plan;
    struct agenda *agenda = &worker->agenda;
    const struct channel *returns = &plan->inputs[0];
    bool can_post = !worker->ended;
    bool quiet = true;
    worker_attend(worker);
    for (u32 i = 0; i < plan->output_count; i++)
        can_post &= plan->outputs[i].open;
    for (u32 i = 0; i < plan->queue_count; i++)
        quiet &= !plan->queues[i].arrived;
    agenda->count = 0;
    if (can_post)
        worker_choose_source(worker, BATCH_SIZE);
    agenda->reclaim = returns->open;
    agenda->ends = can_post && drain_ordered && quiet;
    worker_aim_at(worker, worker->wanted_generation, true);
    worker_conclude_agenda(worker, returns->open && returns->label.last);
}

DEVICE void receiver_deal(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    struct batch *batch = &worker->batch;
    struct queue *source = &plan->queues[worker->agenda.source];
    u32 count = worker->agenda.count;
    FOR_EACH_LANE (i, count) {
        struct packet *packet = &batch->packets[i];
        queue_receive(source, i, packet, worker->now_ns);
        packet->processor =
            plan->output_count > 1 ? receiver_choose_processor(packet, plan->output_count) : 0;
    }
    for (u32 p = 0; p < plan->output_count; p++) {
        struct channel *output = &plan->outputs[p];
        struct packet *parcel = channel_parcel(output)->packets + output->label.count;
        FOR_EACH_LANE (i, count)
            batch->sums[i] = batch->packets[i].processor == p;
        u32 total = lanes_prefix_sum(batch->sums, count);
        FOR_EACH_LANE (i, count)
            if (batch->packets[i].processor == p)
                parcel[batch->sums[i]] = batch->packets[i];
        if (lane_leads()) {
            output->label.taken_ns =
                output->label.count ? output->label.taken_ns : (u32)worker->now_ns;
            output->label.count += total;
            output->label.can_wait |= total && source->can_wait;
        }
    }
    if (lane_leads())
        source->moves.received = count;
}

// A parcel waits for more only while more is known to be there, and a whole batch still fits.
DEVICE bool receiver_posts(const struct worker *worker, const struct channel *output) {
    const struct agenda *agenda = &worker->agenda;
    bool more = agenda->count && worker->plan.queues[agenda->source].arrived > agenda->count;
    bool full = output->label.count + BATCH_SIZE > PARCEL_PACKETS;
    return output->open && (agenda->ends || (output->label.count && (full || !more)));
}

DEVICE void receiver_publish(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    for (u32 i = 0; i < plan->output_count; i++) {
        plan->outputs[i].label.last = worker->agenda.ends;
        if (receiver_posts(worker, &plan->outputs[i]))
            channel_seal(&plan->outputs[i]);
    }
    worker_publish_moves(worker);
    for (u32 i = 0; i < plan->output_count; i++)
        if (receiver_posts(worker, &plan->outputs[i]))
            channel_post(&plan->outputs[i]);
    if (worker->agenda.reclaim)
        channel_take(&plan->inputs[0], plan->inputs[0].label.count);
    worker->ended |= worker->agenda.ends;
}

DEVICE void receiver_work(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    u32 owner = 0;
    FOR_EACH_LANE (i, channel_left(&plan->inputs[0]))
        release_to_owner(plan, channel_parcel(&plan->inputs[0])->buffers[i], &owner);
    if (worker->agenda.count)
        receiver_deal(worker);
    lanes_sync();
    if (lane_leads())
        receiver_publish(worker);
}
