// How the part that drives a worker's queues begins, polls, reports to the host and ends. It is a
// thread block of a persistent kernel, or a CPU thread.
#pragma once

#include "kernels/worker/receiver.h"
#include "kernels/worker/sender.h"

// The leader calls it, while no thread uses a program.
DEVICE_CALL void worker_load_program(struct worker *worker, u32 generation) {
    program_load(&worker->running, worker->control.link, generation);
    worker->io.program = worker->running.context.program;
    worker->io.counters = worker->running.context.counters;
    control_confirm(&worker->control, generation);
    if (!worker_sends(worker))
        return;
    worker->sender_generation = generation;
    if (!worker_runs_stages(worker))
        sys_store(&worker->reorder.indices->sender_generation, generation);
}

// The leader calls it, on cleared state.
DEVICE_CALL void worker_begin(struct worker *worker, const struct worker_config *config) {
    struct io *io = &worker->io;
    control_begin(&worker->control, config);
    worker->role = config->role;
    worker->reorder = config->reorder;
    worker->returns.semaphore = config->returns;
    io->link = config->link;
    io->port_states = config->port_states;
    io->repeatable = config->repeatable;
    io->queue_count = config->queue_count;
    for (u32 port = 0; port < MAX_PORTS; port++)
        io->egress[port] = config->egress[port];
    worker->least_capacity = ~0U;
    for (u32 i = 0; i < io->queue_count; i++) {
        io->queues[i] = config->queues[i];
        gw_raw_begin(&io->queues[i], worker_receives(worker));
        worker->least_capacity = min_u32(worker->least_capacity, gw_raw_capacity(&io->queues[i]));
        io->packs |= gw_raw_packs(&io->queues[i]);
        worker->queues_watched |= io_needs_records(&io->queues[i]) ? WATCH_RECORD : 0;
    }
    program_begin(&worker->running, config);
    worker_load_program(worker, 0);
    hooks_begin(worker, config);
    sys_store(&config->link->state, WORKER_RUNNING);
}

enum worker_poll { POLL_HOST, POLL_HOOKS, POLL_OTHER_END, POLL_RETURNS, POLL_FIRST_QUEUE };

// One thread calls it.
DEVICE void worker_poll_own(struct worker *worker, u32 task) {
    if (task == POLL_HOST && control_poll_is_due(&worker->control)) {
        control_poll(&worker->control, true);
        if (worker->io.port_states)
            transmit_read_port_states(&worker->io);
    } else if (task == POLL_HOOKS) {
        hooks_poll(worker);
    } else if (task == POLL_OTHER_END && worker->role == ROLE_RECEIVER) {
        receiver_poll_sender(worker);
    } else if (task == POLL_OTHER_END && worker->role == ROLE_SENDER) {
        sender_poll_receiver(worker);
    } else if (task == POLL_RETURNS && worker->role == ROLE_RECEIVER) {
        returns_poll_as_receiver(&worker->returns);
    } else if (task == POLL_RETURNS && worker->role == ROLE_SENDER) {
        returns_poll_as_sender(&worker->returns);
    }
}

DEVICE void worker_poll_queue(const struct worker *worker, struct gw_raw_queue *queue, u32 poll,
                              struct tile tile) {
    if (poll == GW_POLL_ARRIVALS && queue == worker->polled_ahead)
        return;
    if (poll == GW_POLL_COMPLETIONS ? worker_sends(worker) : worker_receives(worker))
        gw_raw_poll(queue, poll, tile,
                    worker_runs_stages(worker) ? (u32)BATCH_SIZE : (u32)MOST_ARRIVALS);
}

// Each poll has a warp of its own, so together they cost one trip to memory.
DEVICE void worker_poll(struct worker *worker) {
    struct io *io = &worker->io;
    struct tile tile = tile_of_width(WARP_LANES);
    FOR_EACH_TILE (tile, task, POLL_FIRST_QUEUE + GW_POLL_COUNT * io->queue_count) {
        u32 poll = (task - POLL_FIRST_QUEUE) % GW_POLL_COUNT;
        if (task >= POLL_FIRST_QUEUE)
            worker_poll_queue(worker, &io->queues[(task - POLL_FIRST_QUEUE) / GW_POLL_COUNT], poll,
                              tile);
        else if (tile_is_leader(tile))
            worker_poll_own(worker, task);
    }
}

// A GPU's receiver that has only taken packets needs no fence before it hands their slots back: its
// threads had the slots' contents before the barrier.
DEVICE void worker_publish_queues(struct worker *worker) {
    struct io *io = &worker->io;
    if (WARP_LANES == 1 || worker_sends(worker) || worker->plan.reclaim)
        sys_release_fence();
    hooks_publish(worker);
    for (u32 i = 0; i < io->queue_count; i++)
        gw_raw_advance_consumers(&io->queues[i]);
    for (u32 i = 0; i < io->queue_count; i++)
        gw_raw_advance(&io->queues[i]);
}

// When the oldest packet in flight left its ring.
DEVICE u32 worker_taken_ns(const struct worker *worker) {
    return worker_runs_stages(worker)
               ? (u32)worker->control.now_ns
               : arrival_load(&worker->reorder, worker->progress.retired).taken_ns;
}

// The packets that are being retired all count with the oldest one's `taken_ns`.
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
    struct worker_stats *stats = &worker->control.link->worker_stats;
    FOR_EACH_THREAD (i, io->program->counter_count)
        program_publish_counter(&worker->running, i);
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
        worker_load_program(worker, worker->epoch.generation);
}

// Every thread calls it.
DEVICE void worker_end(struct worker *worker) {
    if (thread_is_leader() && worker_sends(worker) && !worker_runs_stages(worker))
        sys_store(&worker->reorder.indices->closed, true);
    control_end(&worker->control);
}
