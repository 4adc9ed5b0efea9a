// One step of the part that drives a worker's queues: poll, let the leader plan, and do that work.
#pragma once

#include "kernels/worker/fused.h"
#include "kernels/worker/short_steps.h"
#include "kernels/worker/wait.h"

DEVICE bool plan_has_work(const struct step_plan *plan) {
    return plan->to_receive || plan->to_retire || plan->reclaim || plan->ends;
}

// Where the receiver and the sender are apart, the receiver ends its epoch, the sender retires the
// rest, and its last buffers tell the receiver.
DEVICE bool step_plan_drain(struct worker *worker, bool input_ends, bool output_is_empty) {
    if (worker->role == ROLE_FUSED)
        return input_ends && output_is_empty;
    if (worker->role == ROLE_SENDER)
        return worker->plan.ends = worker->epoch.ended && output_is_empty &&
                                   worker->progress.retired == worker->epoch.first_seqn;
    if (input_ends && !worker->epoch.ended &&
        worker->sender_generation == worker->epoch.generation) {
        worker->epoch.first_seqn = worker->submitted;
        worker->epoch.ended = true;
    }
    worker->plan.reclaim = worker->returns.open;
    worker->plan.switches = worker->epoch.generation != worker->running.generation;
    return worker->returns.open && worker->returns.header.last;
}

// `drain_commanded` must date from before the poll, or a packet that arrived just ahead of the
// command could be missed.
DEVICE void step_plan(struct worker *worker, bool drain_commanded) {
    struct control *control = &worker->control;
    struct step_plan *plan = &worker->plan;
    *plan = (struct step_plan){.source = plan->source};
    worker->polled_ahead = NULL;
    control->now_ns = clock_wall_ns();
    for (u32 i = 0; i < worker->io.queue_count; i++)
        gw_raw_maintain(&worker->io.queues[i], control->now_ns);
    bool empty = worker_sends(worker) && sender_plan(worker);
    bool quiet = worker_receives(worker) && receiver_plan(worker);
    bool drained = step_plan_drain(worker, drain_commanded && quiet, empty);
    worker->sums =
        (struct step_sums){.ready = plan->to_retire,
                           .plain = min_u32(plan->to_retire, hooks_most_for_fast_path(worker))};
    plan->step = plan_has_work(plan) || plan->switches ? STEP_BUSY : STEP_IDLE;
    if (drained || control_must_stop(control))
        plan->step = STEP_LAST;
    plan->wait = drain_commanded ? (u32)WAIT_NONE : wait_choose(worker);

    bool has_packets = plan->to_receive || plan->to_retire;
    worker->counters_changed |= has_packets;
    plan->publish_counters =
        plan->step == STEP_LAST || plan->switches ||
        (worker->counters_changed && control_may_publish(control, &worker->running));
    if (plan->publish_counters) {
        worker->counters_changed = has_packets; // so that the empty queue is published too
        control->published_ns = control->now_ns;
    }
}

// The leader calls it, after the barrier that ends the step's sends.
DEVICE void step_publish(struct worker *worker, u32 retired) {
    const struct step_plan *plan = &worker->plan;
    struct returns *returns = &worker->returns;
    worker->io.queues[plan->source].pending.received = plan->to_receive;
    if (worker->role == ROLE_SENDER) {
        returns->header.last = plan->ends;
        returns_seal(returns);
    }
    hooks_miss_packets(worker, worker->sums.plain);
    u32 taken_ns = retired ? worker_taken_ns(worker) : 0; // the load overlaps with the fence
    worker_publish_queues(worker);
    if (worker->role == ROLE_SENDER && (returns->header.count || plan->ends))
        returns_post(returns);
    if (worker->role == ROLE_RECEIVER && plan->reclaim)
        returns_release(returns);
    if (retired)
        worker_note_latency(worker, retired, taken_ns);
}

// Every thread calls it, and gets the number of packets that it has retired.
DEVICE u32 step_work(struct worker *worker) {
    const struct step_plan *plan = &worker->plan;
    bool takes = plan->to_receive && !worker_runs_stages(worker) && !plan->has_taken;
    if (plan->reclaim && !worker_sends(worker))
        receiver_release_returns(worker);
    if (takes) {
        receiver_take(worker);
        receiver_poll_ahead(worker);
    }
    if (plan->reclaim && worker_sends(worker))
        sender_reclaim(worker, RING_LOADS);
    if (plan->to_retire)
        results_load(worker);
    block_sync();

    u32 plain = worker->sums.plain;
    u32 retired = plain;
    if (plan->to_receive && worker_runs_stages(worker)) {
        fused_run_batch(worker);
        retired = plan->to_receive;
    } else if (takes && warp_index() == warp_count() - 1) {
        receiver_post_bursts(worker);
    }
    if (plain)
        results_send(worker, plain);
    else if (worker->sums.ready)
        retired = sender_retire_records(worker, worker->sums.ready);
    if (retired)
        block_sync();
    if (retired && worker->io.packs)
        pack_all_queues(&worker->io, &worker->batch);
    if (thread_is_leader() && (retired || plan->to_receive || plan->reclaim || plan->ends))
        step_publish(worker, retired);

    if (plain)
        count_results_beside_leader(&worker->io, worker->batch.results, plain);
    else
        FOR_EACH_THREAD (i, retired)
            count_packet(&worker->io, &worker->batch.packets[i]);
    return retired;
}

// The leader calls it, after the step's last barrier.
DEVICE void step_advance(struct worker *worker, u32 retired) {
    if (worker_receives(worker))
        worker->submitted += worker->plan.to_receive;
    worker->progress.retired += retired;
    if (worker->role == ROLE_RECEIVER)
        receiver_tell_sender(worker);
    else if (worker->role == ROLE_SENDER || (retired && !worker_runs_stages(worker)))
        sender_tell_others(worker);
    worker->plan.has_short_steps = short_steps_are_due(worker, retired);
}

// Every thread calls it, and gets the same answer.
DEVICE enum step worker_step(struct worker *worker) {
    bool drain_commanded = thread_is_leader() && worker->control.command == COMMAND_DRAIN;
    worker_poll(worker);
    block_sync();
    if (thread_is_leader())
        step_plan(worker, drain_commanded);
    block_sync();
    step_wait(worker);

    enum step step = (enum step)worker->plan.step;
    u32 retired = 0;
    if (plan_has_work(&worker->plan)) {
        retired = step_work(worker);
        block_sync();
    }
    if (thread_is_leader())
        step_advance(worker, retired);
    step = hooks_after_step(worker, step);
    worker_finish_step(worker);
    if (worker->role == ROLE_FUSED)
        return step;
    block_sync(); // the next poll overwrites what the leader has been reading
    if (worker->plan.has_short_steps)
        short_steps_run(worker);
    return step;
}

#if WARP_LANES > 1

// Every thread of the block calls it. `memory` is its shared memory, which is cleared.
DEVICE void worker_run(const struct worker_config *config, u8 *memory) {
    struct worker *worker = (struct worker *)memory;
    if (thread_is_leader())
        worker_begin(worker, config);
    block_sync();
    while (worker_step(worker) != STEP_LAST) {
    }
    worker_end(worker);
}

#endif
