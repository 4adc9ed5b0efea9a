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
        worker->epoch.ended || io->schedules.count)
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

// Every thread calls it. A warp that has found a packet on the queue with its own number gets that
// packet's slot, whose load is still under way.
DEVICE struct gw_rx_slot wait_poll_arrivals(struct worker *worker) {
    struct io *io = &worker->io;
    struct tile tile = tile_of_width(WARP_LANES);
    bool over = false;
    for (u32 polls = ARRIVAL_POLLS; polls && !over; polls--) {
        FOR_EACH_TILE (tile, i, io->queue_count) {
            gw_raw_poll(&io->queues[i], GW_POLL_ARRIVALS, tile, MOST_ARRIVALS);
            over |= tile_is_leader(tile) && io->queues[i].arrived;
        }
        if (thread_index() == block_size() - 1 && !worker_sends(worker)) {
            worker->watched = sys_load(&worker->reorder.indices->watched);
            over |= returns_are_ready(&worker->returns);
        }
        if (thread_index() == block_size() - 1 - WARP_LANES)
            worker->control.now_ns = clock_wall_ns();
        over = block_any(over);
    }
    const struct gw_raw_queue *own = &io->queues[warp_index() < io->queue_count ? warp_index() : 0];
    return gw_raw_load_slot(own, 0,
                            lane_is_leader() && warp_index() < io->queue_count && own->arrived);
}

// Every thread calls it. A lone packet's burst is posted first, so that a reader gets ready while
// the descriptor is on its way.
DEVICE void wait_for_arrival(struct worker *worker) {
    struct step_plan *plan = &worker->plan;
    struct gw_rx_slot slot = wait_poll_arrivals(worker);
    if (thread_index() == block_size() - 1 && worker->watched) {
        receiver_choose_source(worker, receiver_room(worker));
        worker->counters_changed |= plan->to_receive != 0;
        plan->has_taken = plan->to_receive == 1 && plan->source < warp_count() &&
                          !io_metadata(&worker->io.queues[plan->source], 0);
        if (plan->has_taken) {
            receiver_post_burst(worker, 0, 0, 1);
            worker->bursts++;
        }
    }
    block_sync();
    if (!plan->has_taken || thread_index() != plan->source * WARP_LANES)
        return;
    const struct gw_raw_queue *source = &worker->io.queues[plan->source];
    struct arrival common = receiver_common_arrival(worker, source);
    arrival_store(&worker->reorder, worker->submitted,
                  arrival_of(&worker->reorder, common,
                             gw_raw_receive(source, 0, slot, worker->control.now_ns)));
}

// Returns false, with nothing done, unless the packet needs nothing but a descriptor.
DEVICE bool sender_send_lone(struct worker *worker, struct vec16 pair, struct port_limits limits) {
    struct io *io = &worker->io;
    struct result result = result_of(pair);
    struct gw_raw_queue *queue = &io->queues[io->egress[result.egress].queue];
    if (result.verdict != VERDICT_FORWARD || !result_is_plain(io, result, &limits) || io->packs ||
        !gw_raw_send_room(queue, 0))
        return false;
    sys_acquire_fence();
    gw_raw_send(queue, 0, 1, result_descriptor(result));
    queue->pending.sent = 1;
    sys_release_fence();
    gw_raw_advance(queue);

    worker->likely_egress = result.egress;
    worker_note_latency(worker, 1);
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
    struct port_limits limits = port_limits_of(&worker->io, worker->likely_egress);
    u32 to_retire = worker->plan.to_retire;
    worker->plan.to_retire = 0;
    ROLLED
    for (u32 polls = worker_receives(worker) ? BUSY_RESULT_POLLS : IDLE_RESULT_POLLS; polls;
         polls--) {
        struct vec16 pair = sys_load_vec16_if(true, slot);
        if (result_has_tag(result_of(pair), tag)) {
            worker->plan.to_retire = sender_send_lone(worker, pair, limits) ? 0 : to_retire;
            return;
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
