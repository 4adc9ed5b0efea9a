// Where the optional features join a worker's step: taps, schedules, rates and generated frames.
// The loop calls these in the order in which they stand here, and names no feature itself.
#pragma once

#include "kernels/observe/watch.h"
#include "kernels/tx/timed_step.h"
#include "kernels/tx/transmit.h"
#include "kernels/worker/state.h"

// On the leader, once the queues have begun.
DEVICE void hooks_begin(struct worker *worker, const struct worker_config *config) {
    worker->context.taps = &worker->taps;
    if (config->schedules.count)
        schedules_begin(&worker->io, &config->schedules);
    if (config->taps.command)
        taps_begin(&worker->taps, &config->taps, &worker->engine_state);
}

// On one thread, beside the polls of the queues.
DEVICE void hooks_poll(struct worker *worker) {
    taps_poll(&worker->taps, worker->now_ns);
}

// The most packets that the next batch may have.
DEVICE u32 hooks_batch_limit(const struct worker *worker) {
    // The packets of a batch race for a rate, and the winners would differ from run to run.
    bool one_by_one = worker->io.repeatable && worker->io.program->rate_count;
    if (taps_hold_back(&worker->taps))
        return 0;
    return one_by_one ? 1 : worker->batch_limit;
}

// The most frames that one packet may put on a send ring.
DEVICE u32 hooks_frames_for_packet(const struct worker *worker) {
    return worker->io.program->resets ? 2 : 1;
}

// Whether packets still wait outside the queues, so that a drain must go on.
DEVICE bool hooks_hold_packets(const struct worker *worker) {
    return schedules_are_live(&worker->io) && !schedules_empty(&worker->io.schedules);
}

// On every thread, before a batch's frames cross PCIe.
DEVICE void hooks_before_copy(const struct worker *worker) {
    schedules_yield_to_timer(&worker->io.schedules);
}

// On every thread, once the batch has its verdicts.
DEVICE void hooks_after_stages(struct worker *worker, u32 count) {
    if (worker->io.schedules.count && worker->io.repeatable)
        schedules_simulate(&worker->io, &worker->batch, count);
}

// On every thread, for a batch whose packets have all been admitted to their ports.
DEVICE void hooks_before_send(struct worker *worker, u32 count) {
    if (schedules_are_live(&worker->io))
        schedules_enqueue(&worker->io, &worker->batch, count, worker->now_ns);
}

DEVICE bool hooks_watch_packets(const struct worker *worker) {
    return worker->taps.live & ~(1U << TAP_CAPTURE);
}

// On the packet's thread, once its verdict is final, if hooks_watch_packets.
DEVICE void hooks_see_packet(struct worker *worker, const struct packet *packet) {
    taps_record_packet(&worker->taps, worker->io.program, packet);
}

// On the leader, after a barrier and a release fence.
DEVICE void hooks_publish(struct worker *worker) {
    if (worker->taps.live)
        taps_advance(&worker->taps);
}

// On every thread, after each step's work. All get the same kind of step back.
DEVICE enum step hooks_after_step(struct worker *worker, enum step step) {
    if (!schedules_are_live(&worker->io))
        return step;
    if (schedules_step(&worker->io, &worker->batch, step == STEP_LAST) && thread_is_leader())
        worker->counters_changed = true;
    return step == STEP_IDLE && worker->io.schedules.imminent ? STEP_BUSY : step;
}
