// Where the optional features join a worker's step: taps, schedules, rates, generated frames and
// tensors. The loop calls these in the order in which they stand here, and names no feature itself.
#pragma once

#include "kernels/observe/watch.h"
#include "kernels/stages/assemble.h"
#include "kernels/tx/timed_step.h"
#include "kernels/tx/transmit.h"
#include "kernels/worker/state.h"

// On the leader, once the queues have begun.
DEVICE void hooks_begin(struct worker *worker, const struct worker_config *config) {
    if (config->schedules.count) {
        schedules_begin(&worker->io, &config->schedules);
        worker->queues_watched |= WATCH_RECORD;
    }
    if (config->taps.command)
        taps_begin(&worker->taps, &config->taps);
}

// On one thread, beside the polls of the queues.
DEVICE void hooks_poll(struct worker *worker) {
    taps_poll(&worker->taps, worker->control.now_ns);
}

// On a sender's leader, after each poll: sets the WATCH_* bits for new packets.
DEVICE void hooks_watch(struct worker *worker) {
    u32 watched = taps_watched(&worker->taps) | worker->queues_watched | WATCH_VALID;
    if (worker->watched != watched && !worker_receives(worker))
        sys_store(&worker->reorder.indices->watched, watched);
    worker->watched = watched;
    if (worker->taps.trace_changed)
        taps_confirm_trace(&worker->taps);
}

// Whether no packet may be received while another is in flight. Packets race for a rate or for a
// connection's state, and the winners would differ from run to run.
DEVICE bool hooks_need_one_by_one(const struct worker *worker) {
    return worker->io.repeatable &&
           (worker->io.program->rate_count || worker->io.program->connection_counters);
}

// Whether the packets that have their verdicts must wait.
DEVICE bool hooks_hold_back(const struct worker *worker) {
    return taps_hold_back(&worker->taps);
}

// Whether every step must call the hooks, so that none may be a short one.
DEVICE bool hooks_need_full_steps(const struct worker *worker) {
    return worker->io.schedules.count || worker->watched & WATCH_RECORD ||
           worker->io.program->block_ring_count;
}

// How many results may take the sender's fast path, which tells no tap of a packet that finds its
// send ring full.
DEVICE u32 hooks_most_for_fast_path(const struct worker *worker) {
    return taps_log_drops(&worker->taps) ? worker->progress.limit - worker->progress.retired : ~0U;
}

// The most frames that one packet may put on a send ring.
DEVICE u32 hooks_frames_for_packet(const struct worker *worker) {
    return worker->io.program->resets ? 2 : 1;
}

// Whether packets still wait outside the queues, so that a drain must go on.
DEVICE bool hooks_hold_packets(const struct worker *worker) {
    return schedules_are_live(&worker->io) && !schedules_empty(&worker->io.schedules);
}

// On every thread, once the batch has its verdicts.
DEVICE void hooks_after_stages(struct worker *worker, u32 count) {
    if (worker->io.program->block_ring_count && !worker_runs_stages(worker))
        assemble_waiting(&worker->running.context, worker->batch.packets, count);
    if (worker->io.schedules.count && worker->io.repeatable)
        schedules_simulate(&worker->io, &worker->batch, count);
}

// On every thread, for a batch whose packets have all been admitted to their ports.
DEVICE void hooks_before_send(struct worker *worker, u32 count) {
    if (schedules_are_live(&worker->io))
        schedules_enqueue(&worker->io, &worker->batch, count, worker->control.now_ns);
}

// On every thread, once the batch's verdicts are final. Each thread has written only its own.
DEVICE void hooks_see_batch(struct worker *worker, u32 count) {
    struct taps *taps = &worker->taps;
    if (taps->live & ~(1U << TAP_CAPTURE))
        FOR_EACH_THREAD (i, count)
            taps_record_packet(taps, worker->io.program, &worker->batch.packets[i]);
    if (!tap_is_live(taps, TAP_CAPTURE))
        return;
    block_sync();
    struct tile tile = tile_of_width(WARP_LANES);
    FOR_EACH_TILE (tile, i, count)
        if (packet_has_notes(&worker->batch.packets[i]))
            taps_record_captures(taps, worker->io.program, &worker->batch.packets[i], tile);
}

// On the leader, for the packets that have taken the fast path.
DEVICE void hooks_miss_packets(struct worker *worker, u32 count) {
    if (taps_log_flows(&worker->taps))
        worker->taps.rings[TAP_AUDIT].lost += count;
}

// On the leader, after a barrier and a release fence.
DEVICE void hooks_publish(struct worker *worker) {
    if (worker->taps.live)
        taps_advance(&worker->taps);
}

// Returns a time such that all packets that were submitted before it have been retired. A round's
// end is set a step after its start, since `submitted` is polled early in a step.
DEVICE u64 worker_retired_ns(struct worker *worker) {
    struct round *round = &worker->round;
    if (!round->has_end)
        round->end_seqn = worker->submitted;
    round->has_end = seq_before(worker->progress.retired, round->end_seqn);
    if (!round->has_end) {
        round->previous_ns = round->start_ns;
        round->start_ns = clock_steady_ns();
    }
    return round->previous_ns;
}

DEVICE_CALL void hooks_keep_tensors(struct worker *worker, bool ends) {
    const struct program *program = worker->io.program;
    u64 retired_ns = thread_is_leader() ? worker_retired_ns(worker) : 0;
    for (u32 i = 0; i < program->block_ring_count; i++)
        if (program->assemblers[i] &&
            assemble_upkeep(&worker->running.context, program->assemblers[i], retired_ns, ends) &&
            thread_is_leader())
            worker->counters_changed = true;
}

// On every thread, after each step's work. All get the same kind of step back.
DEVICE enum step hooks_after_step(struct worker *worker, enum step step) {
    if (worker_sends(worker) && worker->io.program->block_ring_count)
        hooks_keep_tensors(worker, step == STEP_LAST);
    if (!schedules_are_live(&worker->io))
        return step;
    if (schedules_step(&worker->io, &worker->batch, step == STEP_LAST) && thread_is_leader())
        worker->counters_changed = true;
    return step == STEP_IDLE && worker->io.schedules.imminent ? STEP_BUSY : step;
}
