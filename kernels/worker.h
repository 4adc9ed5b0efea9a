// A worker's state, and the pieces of a step that a fused worker and the parts of any other share.
// Each is a thread block of a persistent kernel, or a CPU thread.
#pragma once

#include "kernels/counting.h"
#include "kernels/process_batch.h"
#include "kernels/schedule/step.h"
#include "kernels/taps/watch.h"
#include "kernels/transmit.h"

enum step {
    STEP_IDLE,
    STEP_BUSY,
    STEP_LAST,
};

// The leader's choices for one step, which all lanes then follow.
struct agenda {
    u32 step;
    u32 source; // the queue, or the input, to take from
    u32 count;  // at most this many packets
    bool reclaim;
    bool ends; // a part passes on that it has drained
    bool publish_counters;
    bool switches;  // after this step
    u32 generation; // to which
    struct queue_bits egress;
};

// Shared by the lanes: in shared memory on the GPU.
struct worker {
    struct agenda agenda;
    struct stage_context context;
    struct staging staging;
    u32 order;
    u32 generation;
    u32 wanted_generation, wanted_before_poll;
    u32 confirmed_generation;
    u32 beats;
    u64 latency[LATENCY_PARTS];
    u32 batch_limit;
    bool counters_changed;
    bool ended; // a part has done so
    u64 now_ns, started_ns, order_read_ns, published_ns;
    struct batch batch;
    struct worker_plan plan;
};

// The leader calls it, while no lane uses a program.
DEVICE_CALL void worker_adopt(struct worker *worker, u32 generation) {
    struct worker_plan *plan = &worker->plan;
    const struct loaded_program *loaded = &plan->link->programs[generation % 2];
    worker->generation = generation;
    worker->context.program = plan->program =
        (const struct program *)outside_load_u64(&loaded->program);
    worker->context.counters = plan->counters = (u64 *)outside_load_u64(&loaded->counters);
    plan->published_counters = (u64 *)outside_load_u64(&loaded->published_counters);
    for (u32 size = 0; size < TAIL_SIZES; size++)
        plan->common.flows.tails[size] = (u8 *)outside_load_u64(&loaded->tails[size]);
    plan->common.flows.tail_size = outside_load_u64(&loaded->tail_size);
}

// The leader calls it, with `plan` and `staging` set and the rest cleared.
DEVICE void worker_begin(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    struct stage_context context = {NULL,          NULL,          &plan->events,
                                    plan->scratch, &plan->common, &plan->taps};
    worker->context = context;
    worker_adopt(worker, 0);
    worker->batch_limit = BATCH_SIZE;
    worker->started_ns = lane_clock_ns();
    for (u32 i = 0; i < plan->queue_count; i++)
        queue_begin(&plan->queues[i], plan->role != ROLE_SENDER);
    if (plan_holds(plan))
        schedules_begin(plan);
    if (events_wanted(&plan->events))
        events_resume(&plan->events);
    if (plan->taps.plan.order)
        taps_begin(&plan->taps, &plan->events, &plan->common);
    outside_store(&plan->link->state, WORKER_RUNNING);
}

// The order lies across PCIe even when the queues do not, and can wait a little.
DEVICE void worker_poll_host(struct worker *worker, u32 task) {
    enum { ORDER_INTERVAL_NS = 1000000 };
    if (task == 0)
        worker->wanted_before_poll = worker->wanted_generation;
    if (task == 0 && worker->now_ns - worker->order_read_ns >= ORDER_INTERVAL_NS) {
        outside_store(&worker->plan.link->beats, ++worker->beats);
        u32 word = outside_acquire(&worker->plan.link->order);
        worker->order = word % (1U << ORDER_BITS);
        worker->wanted_generation = word >> ORDER_BITS;
        worker->order_read_ns = worker->now_ns;
        if (worker->plan.port_states)
            transmit_follow_ports(&worker->plan);
    } else if (task == 1 && events_wanted(&worker->plan.events)) {
        events_poll(&worker->plan.events);
    } else if (task == 1) {
        taps_poll(&worker->plan.taps, &worker->plan.events, worker->now_ns);
    }
}

DEVICE bool role_makes_poll(u32 role, u32 poll) {
    return role == ROLE_FUSED || (role == ROLE_SENDER) == (poll == POLL_COMPLETIONS);
}

// Each poll has a warp of its own, so together they cost one trip to memory.
DEVICE void worker_poll(struct worker *worker) {
    enum { FIRST_INPUT = 2 };
    struct worker_plan *plan = &worker->plan;
    struct team team = team_of_width(TEAM_MAX_WIDTH);
    u32 first_output = FIRST_INPUT + plan->input_count;
    u32 first_queue = first_output + plan->output_count;
    FOR_EACH_TEAM (team, task, first_queue + POLL_COUNT * plan->queue_count) {
        u32 poll = (task - first_queue) % POLL_COUNT;
        if (task >= first_queue && role_makes_poll(plan->role, poll))
            queue_poll(&plan->queues[(task - first_queue) / POLL_COUNT], poll, team);
        if (task >= first_queue || !team_leads(team))
            continue;
        if (task >= first_output)
            channel_poll_output(&plan->outputs[task - first_output]);
        else if (task >= FIRST_INPUT)
            channel_poll_input(&plan->inputs[task - FIRST_INPUT]);
        else
            worker_poll_host(worker, task);
    }
}

DEVICE void worker_attend(struct worker *worker) {
    worker->now_ns = lane_clock_ns();
    for (u32 i = 0; i < worker->plan.queue_count; i++)
        queue_attend(&worker->plan.queues[i], worker->now_ns);
}

DEVICE u32 worker_batch_limit(const struct worker *worker) {
    const struct event_rings *events = &worker->plan.events;
    // Packets of a batch race for a rate.
    u32 limit =
        worker->plan.repeatable && worker->plan.program->rate_count ? 1 : worker->batch_limit;
    return events_wanted(events) ? min_u32(limit, events->record_room) : limit;
}

// How many packets are sure to fit in that many slots of a send ring.
DEVICE u32 worker_packets_for_room(const struct worker *worker, u32 slots) {
    return min_u32(worker->plan.program->resets ? slots / 2 : slots, BATCH_SIZE);
}

// Takes the queues in turn, so that a flooded one cannot starve the others.
DEVICE void worker_choose_source(struct worker *worker, u32 least_room) {
    const struct worker_plan *plan = &worker->plan;
    struct agenda *agenda = &worker->agenda;
    u32 limit = worker_batch_limit(worker);
    agenda->count = 0;
    for (u32 tries = 0; tries < plan->queue_count && !agenda->count; tries++) {
        agenda->source = agenda->source + 1 < plan->queue_count ? agenda->source + 1 : 0;
        const struct queue *queue = &plan->queues[agenda->source];
        agenda->count =
            min_u32(queue->arrived, queue->can_wait ? min_u32(limit, least_room) : limit);
    }
}

DEVICE bool worker_expired(const struct worker *worker) {
    u64 lifetime = worker->plan.lifetime_ns;
    return lifetime && worker->now_ns > worker->started_ns + lifetime;
}

DEVICE bool agenda_has_work(const struct agenda *agenda) {
    return agenda->count || agenda->reclaim || agenda->ends;
}

// Sets the generation for the next step. Once that is the wanted one and no packet of another is to
// come, the host is told.
DEVICE void worker_aim_at(struct worker *worker, u32 generation, bool none_to_come) {
    worker->agenda.switches = generation != worker->generation;
    worker->agenda.generation = generation;
    if (worker->confirmed_generation == generation || worker->agenda.switches || !none_to_come ||
        generation != worker->wanted_before_poll)
        return;
    outside_release_fence();
    outside_store(&worker->plan.link->generation, generation);
    worker->confirmed_generation = generation;
}

DEVICE void worker_conclude_agenda(struct worker *worker, bool drained) {
    const struct worker_plan *plan = &worker->plan;
    struct agenda *agenda = &worker->agenda;
    for (u32 i = 0; i < MAX_WORKER_QUEUES / 32; i++)
        agenda->egress.words[i] = 0;
    agenda->step = agenda_has_work(agenda) || agenda->switches ? STEP_BUSY : STEP_IDLE;
    if (worker->order == ORDER_STOP || drained || worker_expired(worker))
        agenda->step = STEP_LAST;

    // Once a millisecond, and more rarely for programs with very many counters.
    u64 interval_ns = 1000000 + 1000ULL * plan->program->counter_count;
    worker->counters_changed |= agenda->count != 0;
    agenda->publish_counters =
        agenda->step == STEP_LAST || agenda->switches ||
        (worker->counters_changed && worker->now_ns - worker->published_ns > interval_ns);
    if (agenda->publish_counters) {
        worker->counters_changed = agenda->count != 0; // so that the empty queue is published too
        worker->published_ns = worker->now_ns;
    }
}

// Long frames fill the staging area before the batch, and descriptors read in vain cost PCIe time.
DEVICE u32 worker_next_batch_limit(u32 limit, u32 offered, u32 taken) {
    u32 basis = taken < offered ? taken : limit;
    return min_u32(basis + basis / 8 + 1, BATCH_SIZE);
}

// For a batch whose packets have all been admitted.
DEVICE void worker_transmit(struct worker *worker, u32 count) {
    if (plan_holds(&worker->plan))
        schedules_hold(&worker->plan, &worker->batch, count, worker->now_ns);
    for (u32 queue = 0; queue < worker->plan.queue_count; queue++)
        if (queue_bit(&worker->agenda.egress, queue))
            transmit_on(&worker->plan, queue, &worker->batch, count);
}

DEVICE void worker_publish_moves(struct worker *worker) {
    struct worker_plan *plan = &worker->plan;
    outside_release_fence();
    if (events_wanted(&plan->events))
        events_advance(&plan->events, plan->queues[worker->agenda.source].moves.received);
    if (plan->taps.live)
        taps_advance(&plan->taps, &plan->events);
    for (u32 i = 0; i < plan->queue_count; i++)
        queue_advance_takings(&plan->queues[i]);
    for (u32 i = 0; i < plan->queue_count; i++)
        queue_advance(&plan->queues[i]);
}

// Every lane calls it after a step's work, and gets the same answer.
DEVICE enum step worker_serve_schedules(struct worker *worker, enum step step) {
    struct worker_plan *plan = &worker->plan;
    if (!plan_holds(plan))
        return step;
    if (schedules_step(plan, &worker->batch, step == STEP_LAST) && lane_leads())
        worker->counters_changed = true;
    return step == STEP_IDLE && plan->schedules.imminent ? STEP_BUSY : step;
}

// For packets that were taken off their ring at `taken_ns`, of which only the low bits count.
DEVICE void worker_note_latency(struct worker *worker, u32 count, u32 taken_ns) {
    u32 ns = (u32)lane_clock_ns() - taken_ns;
    u32 bucket = 0;
    while (bucket < LATENCY_BUCKETS && ns > 1000U << bucket)
        bucket++;
    worker->latency[bucket] += count;
    worker->latency[LATENCY_PARTS - 1] += (u64)ns * count;
}

DEVICE void worker_publish_counters(const struct worker *worker) {
    const struct worker_plan *plan = &worker->plan;
    struct vitals *vitals = &plan->link->vitals;
    FOR_EACH_LANE (i, plan->program->counter_count)
        outside_store_u64(&plan->published_counters[i], lanes_read_count(&plan->counters[i]));
    FOR_EACH_LANE (i, LATENCY_PARTS)
        outside_store_u64(&vitals->latency[i], worker->latency[i]);
    FOR_EACH_LANE (i, plan->queue_count) {
        outside_store_u64(&vitals->received[i], plan->queues[i].received);
        outside_store_u64(&vitals->waiting[i], plan->queues[i].arrived);
    }
}

// Every lane calls it, after the step's last barrier. Its own keeps the next poll, and a new
// program, from what is being published.
DEVICE void worker_finish_step(struct worker *worker) {
    if (!worker->agenda.publish_counters)
        return;
    worker_publish_counters(worker);
    lanes_sync();
    if (lane_leads() && worker->agenda.switches)
        worker_adopt(worker, worker->agenda.generation);
}

DEVICE void worker_end(struct worker *worker) {
    lanes_sync();
    if (lane_leads()) {
        outside_release_fence();
        outside_store(&worker->plan.link->state,
                      worker_expired(worker) ? WORKER_EXPIRED : WORKER_STOPPED);
    }
}
