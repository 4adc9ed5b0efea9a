// The pieces of a step that a fused worker shares with the parts of the other layouts. Each worker
// or part is a thread block of a persistent kernel, or a CPU thread.
#pragma once

#include "kernels/worker/counting.h"
#include "kernels/worker/hooks.h"
#include "kernels/worker/process_batch.h"

// Switches to a program. The leader calls it, while no thread uses one.
DEVICE_CALL void worker_load_program(struct worker *worker, u32 generation) {
    const struct loaded_program *loaded = &worker->link->programs[generation % 2];
    worker->generation = generation;
    worker->context.program = worker->io.program =
        (const struct program *)sys_load_u64(&loaded->program);
    worker->context.counters = worker->io.counters = (u64 *)sys_load_u64(&loaded->counters);
    worker->published_counters = (u64 *)sys_load_u64(&loaded->published_counters);
    for (u32 size = 0; size < TAIL_SIZES; size++)
        worker->engine_state.flows.tails[size] = (u8 *)sys_load_u64(&loaded->tails[size]);
    worker->engine_state.flows.tail_size = sys_load_u64(&loaded->tail_size);
}

// The leader calls it, on a worker that is cleared but for `staging`.
DEVICE_CALL void worker_begin(struct worker *worker, const struct worker_config *config) {
    struct io *io = &worker->io;
    io->link = worker->link = config->link;
    io->port_states = config->port_states;
    io->repeatable = config->repeatable;
    io->queue_count = config->queue_count;
    io->described_queues = config->described_queues;
    for (u32 port = 0; port < MAX_PORTS; port++)
        io->egress[port] = config->egress[port];
    for (u32 i = 0; i < io->described_queues; i++)
        io->queues[i] = config->queues[i];
    for (u32 i = 0; i < MAX_PROCESSORS; i++) {
        worker->inputs[i].semaphore = config->inputs[i];
        worker->outputs[i].semaphore = config->outputs[i];
    }
    worker->input_count = config->input_count;
    worker->output_count = config->output_count;
    worker->role = config->role;
    worker->lifetime_ns = config->lifetime_ns;
    worker->engine_state = config->engine_state;
    worker->context.scratch = config->scratch;
    worker->context.engine_state = &worker->engine_state;
    worker_load_program(worker, 0);
    worker->batch_limit = BATCH_SIZE;
    worker->started_ns = clock_wall_ns();
    for (u32 i = 0; i < io->queue_count; i++)
        queue_begin(&io->queues[i], worker->role != ROLE_SENDER);
    hooks_begin(worker, config);
    sys_store(&worker->link->state, WORKER_RUNNING);
}

// The command lies across PCIe even when the queues do not, so it is read once a millisecond.
DEVICE void worker_poll_host(struct worker *worker, u32 task) {
    enum { COMMAND_INTERVAL_NS = 1000000 };
    if (task == 0)
        worker->wanted_before_poll = worker->wanted_generation;
    if (task == 0 && worker->now_ns - worker->command_read_ns >= COMMAND_INTERVAL_NS) {
        sys_store(&worker->link->beats, ++worker->beats);
        u32 word = sys_acquire(&worker->link->command);
        worker->command = word % (1U << COMMAND_BITS);
        worker->wanted_generation = word >> COMMAND_BITS;
        worker->command_read_ns = worker->now_ns;
        if (worker->io.port_states)
            transmit_read_port_states(&worker->io);
    } else if (task == 1) {
        hooks_poll(worker);
    }
}

DEVICE bool role_makes_poll(u32 role, u32 poll) {
    return role == ROLE_FUSED || (role == ROLE_SENDER) == (poll == POLL_COMPLETIONS);
}

// Each poll has a warp of its own, so together they cost one trip to memory.
DEVICE void worker_poll(struct worker *worker) {
    enum { FIRST_INPUT = 2 };
    struct io *io = &worker->io;
    struct tile tile = tile_of_width(TILE_MAX_WIDTH);
    u32 first_output = FIRST_INPUT + worker->input_count;
    u32 first_queue = first_output + worker->output_count;
    FOR_EACH_TILE (tile, task, first_queue + POLL_COUNT * io->queue_count) {
        u32 poll = (task - first_queue) % POLL_COUNT;
        if (task >= first_queue && role_makes_poll(worker->role, poll))
            queue_poll(&io->queues[(task - first_queue) / POLL_COUNT], poll, tile, BATCH_SIZE);
        if (task >= first_queue || !tile_is_leader(tile))
            continue;
        if (task >= first_output)
            channel_poll_output(&worker->outputs[task - first_output]);
        else if (task >= FIRST_INPUT)
            channel_poll_input(&worker->inputs[task - FIRST_INPUT]);
        else
            worker_poll_host(worker, task);
    }
}

DEVICE void worker_maintain_queues(struct worker *worker) {
    worker->now_ns = clock_wall_ns();
    for (u32 i = 0; i < worker->io.queue_count; i++)
        queue_maintain(&worker->io.queues[i], worker->now_ns);
}

// How many packets are sure to fit in that many slots of a send ring.
DEVICE u32 worker_packets_for_room(const struct worker *worker, u32 slots) {
    return min_u32(slots / hooks_frames_for_packet(worker), BATCH_SIZE);
}

// Takes the queues round-robin, so that a flooded one cannot starve the others.
DEVICE void worker_choose_source(struct worker *worker, u32 least_room) {
    const struct io *io = &worker->io;
    struct step_plan *plan = &worker->plan;
    u32 limit = hooks_batch_limit(worker);
    plan->count = 0;
    for (u32 tries = 0; tries < io->queue_count && !plan->count; tries++) {
        plan->source = plan->source + 1 < io->queue_count ? plan->source + 1 : 0;
        const struct queue *queue = &io->queues[plan->source];
        plan->count = min_u32(queue->arrived, queue->can_wait ? min_u32(limit, least_room) : limit);
    }
}

DEVICE bool worker_expired(const struct worker *worker) {
    u64 lifetime = worker->lifetime_ns;
    return lifetime && worker->now_ns > worker->started_ns + lifetime;
}

DEVICE bool plan_has_work(const struct step_plan *plan) {
    return plan->count || plan->reclaim || plan->ends;
}

// Sets the generation for the next step. The host is told once the worker runs the generation that
// it asked for, and no packet of an older one can still arrive.
DEVICE void worker_set_generation(struct worker *worker, u32 generation, bool none_to_come) {
    worker->plan.switches = generation != worker->generation;
    worker->plan.generation = generation;
    if (worker->confirmed_generation == generation || worker->plan.switches || !none_to_come ||
        generation != worker->wanted_before_poll)
        return;
    sys_release_fence();
    sys_store(&worker->link->generation, generation);
    worker->confirmed_generation = generation;
}

DEVICE void worker_finish_plan(struct worker *worker, bool drained) {
    const struct io *io = &worker->io;
    struct step_plan *plan = &worker->plan;
    for (u32 i = 0; i < MAX_WORKER_QUEUES / 32; i++)
        plan->egress.words[i] = 0;
    plan->step = plan_has_work(plan) || plan->switches ? STEP_BUSY : STEP_IDLE;
    if (worker->command == COMMAND_STOP || drained || worker_expired(worker))
        plan->step = STEP_LAST;

    // Once a millisecond, and more rarely for programs with very many counters.
    u64 interval_ns = 1000000 + 1000ULL * io->program->counter_count;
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
    hooks_before_send(worker, count);
    for (u32 queue = 0; queue < worker->io.queue_count; queue++)
        if (worker->plan.egress.words[queue / 32] >> queue % 32 & 1)
            transmit_on(&worker->io, queue, &worker->batch, count);
}

DEVICE void worker_publish_queues(struct worker *worker) {
    struct io *io = &worker->io;
    sys_release_fence();
    hooks_publish(worker);
    for (u32 i = 0; i < io->queue_count; i++)
        queue_advance_consumers(&io->queues[i]);
    for (u32 i = 0; i < io->queue_count; i++)
        queue_advance(&io->queues[i]);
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
    const struct io *io = &worker->io;
    struct worker_stats *stats = &worker->link->worker_stats;
    FOR_EACH_THREAD (i, io->program->counter_count)
        sys_store_u64(&worker->published_counters[i], counter_read(&io->counters[i]));
    FOR_EACH_THREAD (i, LATENCY_PARTS)
        sys_store_u64(&stats->latency[i], worker->latency[i]);
    FOR_EACH_THREAD (i, io->queue_count) {
        sys_store_u64(&stats->received[i], io->queues[i].received);
        sys_store_u64(&stats->waiting[i], io->queues[i].arrived);
    }
}

// Every thread calls it, after the step's last barrier. The barrier here keeps the next poll, or a
// new program, from changing the counters while they are being published.
DEVICE void worker_finish_step(struct worker *worker) {
    if (!worker->plan.publish_counters)
        return;
    worker_publish_counters(worker);
    block_sync();
    if (thread_is_leader() && worker->plan.switches)
        worker_load_program(worker, worker->plan.generation);
}

DEVICE void worker_end(struct worker *worker) {
    block_sync();
    if (thread_is_leader()) {
        sys_release_fence();
        sys_store(&worker->link->state, worker_expired(worker) ? WORKER_EXPIRED : WORKER_STOPPED);
    }
}
