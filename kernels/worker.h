// A worker's loop: poll, receive a batch from one queue, judge it, send it, publish the indices.
// It is a thread block of the persistent kernel, or a thread of the CPU engine.
#pragma once

#include "kernels/process.h"
#include "kernels/transmit.h"

enum step {
    STEP_IDLE,
    STEP_BUSY,
    STEP_LAST,
};

// The leader's choices for one step, which all lanes then follow.
struct agenda {
    u32 step;
    u32 source; // the queue to receive from
    u32 count;  // at most this many packets
    bool reclaim;
    bool publish_counters;
    struct queue_bits egress;
};

// Shared by the lanes: in shared memory on the GPU.
struct worker {
    struct worker_plan plan;
    struct stage_context context;
    struct staging staging;
    struct agenda agenda;
    u32 order;
    u32 batch_limit;
    bool counters_changed;
    u64 now_ns, started_ns, order_read_ns, published_ns;
    struct batch batch;
};

// The leader calls it, with `plan` and `staging` set and the rest cleared.
DEVICE void worker_begin(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    struct stage_context context = {plan->program, plan->counters, &plan->events, plan->scratch};
    worker->context = context;
    worker->batch_limit = BATCH_SIZE;
    worker->started_ns = lane_clock_ns();
    for (u32 i = 0; i < plan->queue_count; i++)
        queue_begin(&plan->queues[i]);
    if (events_wanted(&plan->events))
        events_resume(&plan->events);
    outside_store(&plan->link->state, WORKER_RUNNING);
}

// Each poll has a warp of its own, so together they cost one trip to memory. The order lies across
// PCIe even when the queues do not, and can wait a little.
DEVICE void worker_poll(struct worker *worker) {
    enum { OWN_POLLS = 2, ORDER_INTERVAL_NS = 1000000 };
    struct worker_plan *plan = &worker->plan;
    struct team team = team_of_width(TEAM_MAX_WIDTH);
    FOR_EACH_TEAM (team, task, OWN_POLLS + POLL_COUNT * plan->queue_count) {
        if (task >= OWN_POLLS) {
            u32 poll = task - OWN_POLLS;
            queue_poll(&plan->queues[poll / POLL_COUNT], poll % POLL_COUNT, team);
        } else if (!team_leads(team)) {
            continue;
        } else if (task == 0 && worker->now_ns - worker->order_read_ns >= ORDER_INTERVAL_NS) {
            worker->order = outside_acquire(&plan->link->order);
            worker->order_read_ns = worker->now_ns;
        } else if (task == 1 && events_wanted(&plan->events)) {
            events_poll(&plan->events);
        }
    }
}

// Takes the queues in turn, so that a flooded one cannot starve the others.
DEVICE void worker_choose_source(struct worker *worker, u32 least_room) {
    const struct worker_plan *plan = &worker->plan;
    struct agenda *agenda = &worker->agenda;
    u32 limit = worker->batch_limit;
    if (events_wanted(&plan->events))
        limit = min_u32(limit, plan->events.record_room);
    agenda->count = 0;
    for (u32 tries = 0; tries < plan->queue_count && !agenda->count; tries++) {
        agenda->source = agenda->source + 1 < plan->queue_count ? agenda->source + 1 : 0;
        const struct queue *queue = &plan->queues[agenda->source];
        agenda->count =
            min_u32(queue->arrived, queue->can_wait ? min_u32(limit, least_room) : limit);
    }
}

// Reclaiming costs a trip across PCIe, which waiting packets pay only if there is much to reclaim
// or they need the room.
DEVICE bool worker_choose_reclaim(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    u32 count = worker->agenda.count;
    bool any = false;
    for (u32 i = 0; i < plan->queue_count; i++) {
        struct queue *queue = &plan->queues[i];
        if (!count || queue->completed >= BATCH_SIZE / 2 || queue_send_room(queue, 0) < count)
            queue->moves.reclaimed = queue->completed;
        any |= queue->moves.reclaimed != 0;
    }
    return any;
}

DEVICE bool worker_expired(const struct worker *worker) {
    u64 lifetime = worker->plan.lifetime_ns;
    return lifetime && worker->now_ns > worker->started_ns + lifetime;
}

// `drain_ordered` must date from before the poll, or a packet that arrived just ahead of the order
// could be missed.
DEVICE void worker_set_agenda(struct worker *worker, bool drain_ordered) {
    struct worker_plan *plan = &worker->plan;
    struct agenda *agenda = &worker->agenda;
    u32 least_room = BATCH_SIZE;
    bool drained = true;
    worker->now_ns = lane_clock_ns();
    for (u32 i = 0; i < plan->queue_count; i++) {
        struct queue *queue = &plan->queues[i];
        queue_attend(queue, worker->now_ns);
        least_room = min_u32(least_room, queue_send_room(queue, queue->completed));
        drained &= !queue->arrived && !queue_in_flight(queue);
    }
    worker_choose_source(worker, least_room);
    agenda->reclaim = worker_choose_reclaim(worker);
    for (u32 i = 0; i < MAX_WORKER_QUEUES / 32; i++)
        agenda->egress.words[i] = 0;

    agenda->step = agenda->count || agenda->reclaim ? STEP_BUSY : STEP_IDLE;
    if (worker->order == ORDER_STOP || (drain_ordered && drained) || worker_expired(worker))
        agenda->step = STEP_LAST;

    // Once a millisecond, and more rarely for programs with very many counters.
    u64 interval_ns = 1000000 + 1000ULL * plan->program->counter_count;
    worker->counters_changed |= agenda->count != 0;
    agenda->publish_counters =
        agenda->step == STEP_LAST ||
        (worker->counters_changed && worker->now_ns - worker->published_ns > interval_ns);
    if (agenda->publish_counters) {
        worker->counters_changed = false;
        worker->published_ns = worker->now_ns;
    }
}

// Long frames fill the staging area before the batch, and descriptors read in vain cost PCIe time.
DEVICE u32 worker_next_batch_limit(u32 limit, u32 offered, u32 taken) {
    u32 basis = taken < offered ? taken : limit;
    return min_u32(basis + basis / 8 + 1, BATCH_SIZE);
}

// Returns the number of packets.
DEVICE u32 worker_handle_batch(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    struct agenda *agenda = &worker->agenda;
    struct batch *batch = &worker->batch;
    struct queue *source = &plan->queues[agenda->source];

    FOR_EACH_LANE (i, agenda->count)
        queue_receive(source, i, &batch->packets[i], worker->now_ns);
    u32 count = staging_load(&worker->staging, batch, agenda->count);

    struct team team = team_for_each_of(count);
    FOR_EACH_TEAM (team, i, count) {
        process_packet(&worker->context, &batch->packets[i], team);
        if (team_leads(team))
            transmit_admit(plan, &batch->packets[i], &agenda->egress);
    }
    lanes_sync();

    for (u32 queue = 0; queue < plan->queue_count; queue++)
        if (queue_bit(&agenda->egress, queue))
            transmit_on(plan, queue, batch, count);
    FOR_EACH_LANE (i, count) {
        const struct packet *packet = &batch->packets[i];
        if (events_wanted(&plan->events))
            events_record(&plan->events, i, packet);
        if (packet->outcome.verdict != VERDICT_FORWARD || packet->copied)
            queue_release(source, packet->buffer);
    }
    if (lane_leads()) {
        source->moves.received = count;
        worker->batch_limit = worker_next_batch_limit(worker->batch_limit, agenda->count, count);
    }
    return count;
}

DEVICE void worker_publish_moves(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    outside_release_fence();
    if (events_wanted(&plan->events))
        events_advance(&plan->events, plan->queues[worker->agenda.source].moves.received);
    for (u32 i = 0; i < plan->queue_count; i++)
        queue_advance(&plan->queues[i]);
}

DEVICE void worker_publish_counters(const struct worker_plan *plan) {
    FOR_EACH_LANE (i, plan->program->counter_count)
        outside_store_u64(&plan->published_counters[i], lanes_read_count(&plan->counters[i]));
}

// Every lane calls it, and gets the same answer.
DEVICE enum step worker_step(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    const struct agenda *agenda = &worker->agenda;
    bool drain_ordered = lane_leads() && worker->order == ORDER_DRAIN;
    worker_poll(worker);
    lanes_sync();
    if (lane_leads())
        worker_set_agenda(worker, drain_ordered);
    lanes_sync();

    enum step step = (enum step)agenda->step;
    if (agenda->reclaim || agenda->count) {
        for (u32 i = 0; agenda->reclaim && i < plan->queue_count; i++)
            transmit_reclaim(plan, &plan->queues[i]);
        u32 count = agenda->count ? worker_handle_batch(worker) : 0;
        lanes_sync();
        if (lane_leads())
            worker_publish_moves(worker);
        // Counting comes after the doorbell, where no packet waits for it.
        FOR_EACH_LANE (i, count)
            count_packet(&worker->context, &worker->batch.packets[i]);
        lanes_sync();
    }
    if (agenda->publish_counters)
        worker_publish_counters(plan);
    return step;
}

DEVICE void worker_end(struct worker *worker) {
    lanes_sync();
    if (lane_leads()) {
        outside_release_fence();
        outside_store(&worker->plan.link->state,
                      worker_expired(worker) ? WORKER_EXPIRED : WORKER_STOPPED);
    }
}
