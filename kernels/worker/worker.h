// A worker's state, and the pieces of a step that a fused worker and the parts of any other share.
// Each is a thread block of a persistent kernel, or a CPU thread.
#pragma once

#include "kernels/observe/watch.h"
#include "kernels/tx/timed_step.h"
#include "kernels/tx/transmit.h"
#include "kernels/worker/counting.h"
#include "kernels/worker/process_batch.h"

enum step {
    STEP_IDLE,
    STEP_BUSY,
    STEP_LAST,
};

// The leader's choices for one step, which all threads then follow.
struct step_plan {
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

// Shared by the threads: in shared memory on the GPU.
struct worker {
    struct step_plan plan;
    struct stage_context context;
    struct staging staging;
    u32 command;
    u32 generation;
    u32 wanted_generation, wanted_before_poll;
    u32 confirmed_generation;
    u32 beats;
    u64 latency[LATENCY_PARTS];
    u32 batch_limit;
    bool counters_changed;
    bool ended; // a part has done so
    u64 now_ns, started_ns, command_read_ns, published_ns;
    struct batch batch;
    struct worker_config config;
};

// The leader calls it, while no thread uses a program.
DEVICE_CALL void worker_adopt(struct worker *worker, u32 generation) {
    struct worker_config *config = &worker->config;
    const struct loaded_program *loaded = &config->link->programs[generation % 2];
    worker->generation = generation;
    worker->context.program = config->program =
        (const struct program *)sys_load_u64(&loaded->program);
    worker->context.counters = config->counters = (u64 *)sys_load_u64(&loaded->counters);
    config->published_counters = (u64 *)sys_load_u64(&loaded->published_counters);
    for (u32 size = 0; size < TAIL_SIZES; size++)
        config->engine_state.flows.tails[size] = (u8 *)sys_load_u64(&loaded->tails[size]);
    config->engine_state.flows.tail_size = sys_load_u64(&loaded->tail_size);
}

// The leader calls it, with `config` and `staging` set and the rest cleared.
DEVICE void worker_begin(struct worker *worker) {
    struct worker_config *config = &worker->config;
    struct stage_context context = {
        NULL, NULL, &config->events, config->scratch, &config->engine_state, &config->taps};
    worker->context = context;
    worker_adopt(worker, 0);
    worker->batch_limit = BATCH_SIZE;
    worker->started_ns = clock_wall_ns();
    for (u32 i = 0; i < config->queue_count; i++)
        queue_begin(&config->queues[i], config->role != ROLE_SENDER);
    if (schedules_are_live(config))
        schedules_begin(config);
    if (events_wanted(&config->events))
        events_resume(&config->events);
    if (config->taps.config.command)
        taps_begin(&config->taps, &config->events, &config->engine_state);
    sys_store(&config->link->state, WORKER_RUNNING);
}

// The order lies across PCIe even when the queues do not, and can wait a little.
DEVICE void worker_poll_host(struct worker *worker, u32 task) {
    enum { COMMAND_INTERVAL_NS = 1000000 };
    if (task == 0)
        worker->wanted_before_poll = worker->wanted_generation;
    if (task == 0 && worker->now_ns - worker->command_read_ns >= COMMAND_INTERVAL_NS) {
        sys_store(&worker->config.link->beats, ++worker->beats);
        u32 word = sys_acquire(&worker->config.link->command);
        worker->command = word % (1U << COMMAND_BITS);
        worker->wanted_generation = word >> COMMAND_BITS;
        worker->command_read_ns = worker->now_ns;
        if (worker->config.port_states)
            transmit_follow_ports(&worker->config);
    } else if (task == 1 && events_wanted(&worker->config.events)) {
        events_poll(&worker->config.events);
    } else if (task == 1) {
        taps_poll(&worker->config.taps, &worker->config.events, worker->now_ns);
    }
}

DEVICE bool role_makes_poll(u32 role, u32 poll) {
    return role == ROLE_FUSED || (role == ROLE_SENDER) == (poll == POLL_COMPLETIONS);
}

// Each poll has a warp of its own, so together they cost one trip to memory.
DEVICE void worker_poll(struct worker *worker) {
    enum { FIRST_INPUT = 2 };
    struct worker_config *config = &worker->config;
    struct tile tile = tile_of_width(TILE_MAX_WIDTH);
    u32 first_output = FIRST_INPUT + config->input_count;
    u32 first_queue = first_output + config->output_count;
    FOR_EACH_TILE(tile, task, first_queue + POLL_COUNT * config->queue_count) {
        u32 poll = (task - first_queue) % POLL_COUNT;
        if (task >= first_queue && role_makes_poll(config->role, poll))
            queue_poll(&config->queues[(task - first_queue) / POLL_COUNT], poll, tile);
        if (task >= first_queue || !tile_is_leader(tile))
            continue;
        if (task >= first_output)
            channel_poll_output(&config->outputs[task - first_output]);
        else if (task >= FIRST_INPUT)
            channel_poll_input(&config->inputs[task - FIRST_INPUT]);
        else
            worker_poll_host(worker, task);
    }
}

DEVICE void worker_attend(struct worker *worker) {
    worker->now_ns = clock_wall_ns();
    for (u32 i = 0; i < worker->config.queue_count; i++)
        queue_attend(&worker->config.queues[i], worker->now_ns);
}

DEVICE u32 worker_batch_limit(const struct worker *worker) {
    const struct event_rings *events = &worker->config.events;
    // Packets of a batch race for a rate.
    u32 limit =
        worker->config.repeatable && worker->config.program->rate_count ? 1 : worker->batch_limit;
    return events_wanted(events) ? min_u32(limit, events->record_room) : limit;
}

// How many packets are sure to fit in that many slots of a send ring.
DEVICE u32 worker_packets_for_room(const struct worker *worker, u32 slots) {
    return min_u32(worker->config.program->resets ? slots / 2 : slots, BATCH_SIZE);
}

// Takes the queues in turn, so that a flooded one cannot starve the others.
DEVICE void worker_choose_source(struct worker *worker, u32 least_room) {
    const struct worker_config *config = &worker->config;
    struct step_plan *plan = &worker->plan;
    u32 limit = worker_batch_limit(worker);
    plan->count = 0;
    for (u32 tries = 0; tries < config->queue_count && !plan->count; tries++) {
        plan->source = plan->source + 1 < config->queue_count ? plan->source + 1 : 0;
        const struct queue *queue = &config->queues[plan->source];
        plan->count = min_u32(queue->arrived, queue->can_wait ? min_u32(limit, least_room) : limit);
    }
}

DEVICE bool worker_expired(const struct worker *worker) {
    u64 lifetime = worker->config.lifetime_ns;
    return lifetime && worker->now_ns > worker->started_ns + lifetime;
}

DEVICE bool plan_has_work(const struct step_plan *plan) {
    return plan->count || plan->reclaim || plan->ends;
}

// Sets the generation for the next step. Once that is the wanted one and no packet of another is to
// come, the host is told.
DEVICE void worker_aim_at(struct worker *worker, u32 generation, bool none_to_come) {
    worker->plan.switches = generation != worker->generation;
    worker->plan.generation = generation;
    if (worker->confirmed_generation == generation || worker->plan.switches || !none_to_come ||
        generation != worker->wanted_before_poll)
        return;
    sys_release_fence();
    sys_store(&worker->config.link->generation, generation);
    worker->confirmed_generation = generation;
}

DEVICE void worker_finish_plan(struct worker *worker, bool drained) {
    const struct worker_config *config = &worker->config;
    struct step_plan *plan = &worker->plan;
    for (u32 i = 0; i < MAX_WORKER_QUEUES / 32; i++)
        plan->egress.words[i] = 0;
    plan->step = plan_has_work(plan) || plan->switches ? STEP_BUSY : STEP_IDLE;
    if (worker->command == COMMAND_STOP || drained || worker_expired(worker))
        plan->step = STEP_LAST;

    // Once a millisecond, and more rarely for programs with very many counters.
    u64 interval_ns = 1000000 + 1000ULL * config->program->counter_count;
    worker->counters_changed |= plan->count != 0;
    plan->publish_counters =
        plan->step == STEP_LAST || plan->switches ||
        (worker->counters_changed && worker->now_ns - worker->published_ns > interval_ns);
    if (plan->publish_counters) {
        worker->counters_changed = plan->count != 0; // so that the empty queue is published too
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
    if (schedules_are_live(&worker->config))
        schedules_hold(&worker->config, &worker->batch, count, worker->now_ns);
    for (u32 queue = 0; queue < worker->config.queue_count; queue++)
        if (queue_bit(&worker->plan.egress, queue))
            transmit_on(&worker->config, queue, &worker->batch, count);
}

DEVICE void worker_publish_moves(struct worker *worker) {
    struct worker_config *config = &worker->config;
    sys_release_fence();
    if (events_wanted(&config->events))
        events_advance(&config->events, config->queues[worker->plan.source].moves.received);
    if (config->taps.live)
        taps_advance(&config->taps, &config->events);
    for (u32 i = 0; i < config->queue_count; i++)
        queue_advance_takings(&config->queues[i]);
    for (u32 i = 0; i < config->queue_count; i++)
        queue_advance(&config->queues[i]);
}

// Every thread calls it after a step's work, and gets the same answer.
DEVICE enum step worker_serve_schedules(struct worker *worker, enum step step) {
    struct worker_config *config = &worker->config;
    if (!schedules_are_live(config))
        return step;
    if (schedules_step(config, &worker->batch, step == STEP_LAST) && thread_is_leader())
        worker->counters_changed = true;
    return step == STEP_IDLE && config->schedules.imminent ? STEP_BUSY : step;
}

// For packets that were taken off their ring at `taken_ns`, of which only the low bits count.
DEVICE void worker_note_latency(struct worker *worker, u32 count, u32 taken_ns) {
    u32 ns = (u32)clock_wall_ns() - taken_ns;
    u32 bucket = 0;
    while (bucket < LATENCY_BUCKETS && ns > 1000U << bucket)
        bucket++;
    worker->latency[bucket] += count;
    worker->latency[LATENCY_PARTS - 1] += (u64)ns * count;
}

DEVICE void worker_publish_counters(const struct worker *worker) {
    const struct worker_config *config = &worker->config;
    struct worker_stats *worker_stats = &config->link->worker_stats;
    FOR_EACH_THREAD(i, config->program->counter_count)
    sys_store_u64(&config->published_counters[i], counter_read(&config->counters[i]));
    FOR_EACH_THREAD(i, LATENCY_PARTS)
    sys_store_u64(&worker_stats->latency[i], worker->latency[i]);
    FOR_EACH_THREAD(i, config->queue_count) {
        sys_store_u64(&worker_stats->received[i], config->queues[i].received);
        sys_store_u64(&worker_stats->waiting[i], config->queues[i].arrived);
    }
}

// Every thread calls it, after the step's last barrier. Its own keeps the next poll, and a new
// program, from what is being published.
DEVICE void worker_finish_step(struct worker *worker) {
    if (!worker->plan.publish_counters)
        return;
    worker_publish_counters(worker);
    block_sync();
    if (thread_is_leader() && worker->plan.switches)
        worker_adopt(worker, worker->plan.generation);
}

DEVICE void worker_end(struct worker *worker) {
    block_sync();
    if (thread_is_leader()) {
        sys_release_fence();
        sys_store(&worker->config.link->state,
                  worker_expired(worker) ? WORKER_EXPIRED : WORKER_STOPPED);
    }
}
