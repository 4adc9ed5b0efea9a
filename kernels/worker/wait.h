// The short way for a lone packet through a GPU's receiver and sender; see enum step_wait.
#pragma once

#include "kernels/worker/counting.h"
#include "kernels/worker/worker.h"

// After so many polls the step goes on, and looks at everything else again. A poll takes 1.2 µs
// across PCIe, and a quarter of that in GPU memory.
enum { ARRIVAL_POLLS = 32, IDLE_RESULT_POLLS = 128, BUSY_RESULT_POLLS = 16 };

// The leader calls it, for a plan that is otherwise complete.
DEVICE u32 wait_choose(const struct worker *worker) {
    if (WARP_LANES == 1)
        return WAIT_NONE;
    const struct step_plan *plan = &worker->plan;
    const struct io *io = &worker->io;
    if (plan->to_receive || plan->reclaim || plan->switches || plan->step == STEP_LAST ||
        worker->epoch.ended || io->schedules.count || worker->turns.holds)
        return WAIT_NONE;
    if (!worker_sends(worker))
        return WAIT_FOR_ARRIVAL;
    if (worker_in_flight(worker))
        return plan->to_retire == 1 ? WAIT_FOR_RESULT : WAIT_NONE;
    for (u32 i = 0; i < io->queue_count; i++)
        if (gw_raw_in_flight(&io->queues[i]))
            return WAIT_NONE;
    if (worker_receives(worker))
        return WAIT_FOR_ARRIVAL;
    return hooks_hold_back(worker) ? WAIT_NONE : WAIT_FOR_RESULT;
}

// Submits the queue's only waiting packet. Its burst is posted first, so that a reader gets ready
// while the descriptor is on its way.
DEVICE void receiver_take_lone(struct worker *worker, u32 queue) {
    const struct gw_raw_queue *source = &worker->io.queues[queue];
    struct gw_rx_slot slot = gw_raw_load_slot(source, 0, true);
    u32 owners = worker->turns.ownership == OWNED_BY_HASH ? 0 : 1;
    receiver_post_burst(worker, 0, 0, 1, (struct burst_word){.owners = owners, .ends_turn = true});
    if (!worker_sends(worker))
        worker->watched = sys_load(&worker->reorder.indices->watched);
    worker->control.now_ns = clock_wall_ns();
    arrival_store(&worker->reorder, worker->submitted,
                  arrival_of(&worker->reorder, receiver_common_arrival(worker, source),
                             gw_raw_receive(source, 0, slot, worker->control.now_ns)));
    worker->bursts++;
    turns_pass_on(worker, owners);
    worker->plan.source = queue;
    worker->plan.to_receive = 1;
}

// The leader calls it, for packets that have arrived together.
DEVICE_CALL void receiver_plan_after_wait(SHARED(struct worker) worker) {
    worker->control.now_ns = clock_wall_ns();
    receiver_choose(worker);
}

// Every lane of a warp calls it. Returns whether any of the warp's queues has packets.
DEVICE bool wait_poll_queues(struct worker *worker, bool has_room, bool has_room_to_wait) {
    struct tile warp = tile_of_width(WARP_LANES);
    bool found = false;
    FOR_EACH_TILE (warp, i, worker->io.queue_count) {
        struct gw_raw_queue *queue = &worker->io.queues[i];
        bool is_mlx5 = gw_raw_is_mlx5(queue);
        bool may_take =
            has_room && (has_room_to_wait || !queue->can_wait) && !io_metadata(queue, 0);
        u32 arrived = 0;
        if (lane_is_leader())
            queue->arrived = arrived =
                is_mlx5 ? gw_mlx5_poll_lone(&queue->mlx5.rx) : gw_ring_filled(&queue->rings.rx);
        if (arrived == 1 && may_take && !block_atomic_exchange(&worker->plan.has_taken, true))
            receiver_take_lone(worker, i);
        arrived = warp_shuffle(arrived, 0);
        if (arrived > 1 && is_mlx5) {
            warp_sync();
            gw_raw_poll(queue, GW_POLL_ARRIVALS, warp, MOST_ARRIVALS);
        }
        found |= arrived != 0;
    }
    return found;
}

// Every thread calls it. Each warp polls at its own pace, until one of them ends the wait.
DEVICE void wait_for_arrival(struct worker *worker) {
    struct step_plan *plan = &worker->plan;
    bool has_room = worker->watched && receiver_room(worker);
    bool has_room_to_wait = receiver_room_for_waiting_source(worker);
    bool watches_returns = warp_index() == warp_count() - 1 && !worker_sends(worker);
    bool over = warp_index() >= worker->io.queue_count && !watches_returns;
    block_sync(); // the thread that takes a packet changes what the others have just read
    for (u32 polls = 1; !over; polls++) {
        bool ends = wait_poll_queues(worker, has_room, has_room_to_wait) ||
                    (thread_is_leader() && polls == ARRIVAL_POLLS) ||
                    (watches_returns && lane_is_leader() && returns_are_ready(&worker->returns));
        over =
            warp_ballot(lane_is_leader() && (block_atomic_add(&plan->wait_endings, ends) || ends));
    }
    block_sync();
    if (thread_is_leader() && !plan->has_taken)
        receiver_plan_after_wait(worker);
    if (thread_is_leader())
        worker->counters_changed |= plan->to_receive != 0;
    block_sync();
}

// The sender's guess at a lone packet's result: that it is forwarded as it came, like the last one.
struct lone_guess {
    struct port_limits limits; // of that port
    struct gw_raw_queue *queue;
    u64 buffer; // 0 until its descriptor has been written
    u32 length;
};

DEVICE bool queue_takes_lone(const struct io *io, const struct gw_raw_queue *queue) {
    return !io->packs && gw_raw_send_room(queue, 0);
}

// Writes and fences the descriptor while a reader has the packet. A NIC does not see it before the
// doorbell, and a wrong guess is simply overwritten.
DEVICE void sender_guess_lone(const struct io *io, struct lone_guess *guess,
                              struct arrival arrival) {
    struct result result = {
        .buffer = arrival.buffer, .length = arrival.length, .egress = (u8)guess->limits.port};
    if (arrival.watched & WATCH_RECORD || arrival.length < guess->limits.least ||
        !queue_takes_lone(io, guess->queue))
        return;
    sys_acquire_fence();
    gw_raw_send(guess->queue, 0, 1, result_descriptor(result));
    sys_release_fence();
    guess->buffer = arrival.buffer;
    guess->length = arrival.length;
}

// Returns false, with nothing done, unless the packet needs nothing but a descriptor.
DEVICE bool sender_send_lone(struct worker *worker, struct vec16 pair, struct lone_guess guess) {
    struct io *io = &worker->io;
    struct result result = result_of(pair);
    struct gw_raw_queue *queue = guess.queue;
    bool is_guessed = (result.buffer == guess.buffer) & (result.length == guess.length) &
                      (result.egress == guess.limits.port) & (result.written < WROTE_FRAME);
    if (result.verdict != VERDICT_FORWARD || !result_is_plain(io, result, &guess.limits))
        return false;
    if (!is_guessed) {
        queue = &io->queues[io->egress[result.egress].queue];
        if (!queue_takes_lone(io, queue))
            return false;
        sys_acquire_fence();
        gw_raw_send(queue, 0, 1, result_descriptor(result));
        sys_release_fence();
    } else if (result.written) {
        sys_acquire_fence();
        sys_release_fence();
    }
    queue->pending.sent = 1;
    gw_raw_advance(queue);

    worker->likely_egress = result.egress;
    worker->has_sent_lone = true;
    worker_note_latency(worker, 1, worker_taken_ns(worker));
    count_results(io, &pair, 0, 1, 1);
    hooks_miss_packets(worker, 1);
    worker->counters_changed = true;
    worker->submitted = seq_max(worker->submitted, ++worker->progress.retired);
    sender_tell_others(worker);
    return true;
}

// The leader calls it.
DEVICE void wait_for_result(struct worker *worker) {
    const struct reorder *reorder = &worker->reorder;
    u32 retired = worker->progress.retired;
    u32 tag = result_tag(reorder, retired, worker->running.generation % 2);
    const struct vec16 *slot = &reorder->results[retired & reorder->mask];
    struct io *io = &worker->io;
    struct lone_guess guess = {.limits = port_limits_of(io, worker->likely_egress),
                               .queue = &io->queues[io->egress[worker->likely_egress].queue]};
    u32 to_retire = worker->plan.to_retire;
    bool may_guess = worker->has_sent_lone;
    worker->plan.to_retire = 0;
    ROLLED
    for (u32 polls = worker_receives(worker) ? BUSY_RESULT_POLLS : IDLE_RESULT_POLLS; polls;
         polls--) {
        struct vec16 pair = sys_load_vec16_if(true, slot);
        struct arrival arrival = may_guess ? arrival_load(reorder, retired) : (struct arrival){0};
        if (result_has_tag(result_of(pair), tag)) {
            worker->plan.to_retire = sender_send_lone(worker, pair, guess) ? 0 : to_retire;
            return;
        }
        if (may_guess && arrival_has_come(reorder, retired, arrival)) {
            may_guess = false;
            sender_guess_lone(io, &guess, arrival);
        }
    }
}

// Every thread calls it, after the barrier that follows the plan.
DEVICE void step_wait(struct worker *worker) {
    u32 wait = worker->plan.wait;
    if (wait == WAIT_FOR_ARRIVAL) {
        wait_for_arrival(worker);
    } else if (wait == WAIT_FOR_RESULT) {
        if (thread_is_leader())
            wait_for_result(worker);
        block_sync();
    }
}
