// A GPU's step takes over 10 µs even for a few packets, and results that come meanwhile must wait.
// So under a moderate load, a sender on its own follows each step with many short ones, which only
// send packets and return buffers. The host's commands and the counters wait for the next full
// step, and so do a backlog and any packet that needs more than a descriptor.
#pragma once

#include "kernels/tx/pack.h"
#include "kernels/worker/counting.h"
#include "kernels/worker/worker.h"

#if WARP_LANES > 1

enum { SHORT_STEP_LOADS = 2, MOST_SHORT_STEPS = 256 };

// The leader calls it at the end of a full step. With only a few packets in flight, the wait in
// wait.h is quicker.
DEVICE bool short_steps_are_due(const struct worker *worker, u32 retired) {
    enum { LEAST_IN_FLIGHT = 16 };
    bool is_moderate = retired < SHORT_STEP_LOADS * block_size() &&
                       worker_in_flight(worker) >= LEAST_IN_FLIGHT && worker->sums.plain == retired;
    return worker->role == ROLE_SENDER && is_moderate && worker->control.command == COMMAND_RUN &&
           worker->plan.step != STEP_LAST && !worker->plan.switches &&
           !hooks_need_full_steps(worker);
}

// The leader calls it. It plans to retire nothing if a full step must follow. Reclaiming takes a
// trip across PCIe, so it waits for an eighth of a receive ring, or for many steps.
DEVICE void short_step_plan(struct worker *worker, bool may_go_on) {
    enum { STEPS_FOR_A_RECLAIM = 32 };
    struct short_steps *self = &worker->short_steps;
    struct step_plan *plan = &worker->plan;
    returns_poll_as_sender(&worker->returns);
    int room = (int)(worker->progress.limit - worker->progress.retired);
    u32 count = min_u32(SHORT_STEP_LOADS * block_size(), sender_most_returned(worker));
    count = min_u32(count, (u32)room);
    may_go_on &= worker->returns.open & (room > 0) & (++self->count <= MOST_SHORT_STEPS);
    plan->to_retire = may_go_on ? count : 0;
    plan->reclaim = (self->count % STEPS_FOR_A_RECLAIM == 0) |
                    (worker->progress.retired - self->reclaimed_seqn >= worker->least_capacity / 8);
    worker->sums = (struct step_sums){.ready = count, .plain = count};
}

// Every thread calls it.
DEVICE void short_step_reclaim(struct worker *worker) {
    struct tile warp = tile_of_width(WARP_LANES);
    FOR_EACH_TILE (warp, i, worker->io.queue_count)
        gw_raw_poll(&worker->io.queues[i], GW_POLL_COMPLETIONS, warp, 0);
    block_sync();
    if (thread_is_leader()) {
        worker->submitted = seq_max(worker->submitted, worker->progress.retired);
        worker->short_steps.reclaimed_seqn = worker->progress.retired;
        sender_choose_reclaim(worker, sender_most_returned(worker));
    }
    block_sync();
    sender_reclaim(worker, TILE_LOADS);
}

// The leader calls it, after the barrier that ends the sends.
DEVICE void short_step_publish(struct worker *worker, u32 retired) {
    struct io *io = &worker->io;
    bool returns = worker->plan.reclaim && worker->returns.header.count;
    if (!retired && !returns)
        return;
    if (returns)
        returns_seal(&worker->returns);
    u32 taken_ns = worker_taken_ns(worker); // the load overlaps with the fence
    sys_release_fence();
    ROLLED
    for (u32 i = 0; i < io->queue_count; i++)
        gw_raw_advance_sender(&io->queues[i]);
    if (returns)
        returns_post(&worker->returns);
    hooks_miss_packets(worker, retired);
    if (retired)
        worker_note_latency(worker, retired, taken_ns);
    worker->progress.retired += retired;
    sender_tell_others(worker);
}

// Every thread calls it, after a barrier, and it ends in one. It finds the results by their tags
// alone, before the receiver has told of their packets.
DEVICE_CALL void short_steps_run(SHARED(struct worker) shared) {
    struct worker *worker = &DEREF(shared);
    if (thread_is_leader()) {
        worker->short_steps = (struct short_steps){.reclaimed_seqn = worker->progress.retired};
        worker->counters_changed = true;
        short_step_plan(worker, true);
    }
    block_sync();
    for (u32 most; (most = worker->plan.to_retire);) {
        if (worker->plan.reclaim)
            short_step_reclaim(worker);
        results_load_some(worker, SHORT_STEP_LOADS);
        block_sync();
        u32 plain = worker->sums.plain;
        bool may_go_on = plain == worker->sums.ready && plain < most;
        if (plain)
            results_send(worker, plain);
        block_sync();
        if (plain && worker->io.packs)
            pack_all_queues(&worker->io, &worker->batch);
        if (thread_is_leader()) {
            short_step_publish(worker, plain);
            short_step_plan(worker, may_go_on);
        }
        count_results_beside_leader(&worker->io, worker->batch.results, plain);
        block_sync();
    }
}

#else

#define short_steps_are_due(worker, retired) false
#define short_steps_run(worker) ((void)(worker))

#endif
