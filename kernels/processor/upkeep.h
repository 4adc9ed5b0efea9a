// What a processor's first warp does for the host.
#pragma once

#include "kernels/processor/state.h"

// The set of programs that may be in use has changed.
DEVICE void upkeep_renew_suffixes(struct processor *processor) {
    if (processor->suffixes.words)
        block_atomic_max(&processor->command, WARPS_LOAD_SUFFIXES);
}

// Routes are always written, but are read only once a program has flows. No packet of that program
// has been submitted yet, so the reading may start at the first packet that has not been sent.
DEVICE void upkeep_prepare(struct processor *processor, u32 generation) {
    struct upkeep *self = &processor->upkeep;
    struct running_program *next = &processor->programs[generation % 2];
    program_load(next, processor->control.link, generation);
    if (!processor->owner.uses_flows)
        processor->owner.next_seqn = (u32)sys_load_u64(&processor->reorder.indices->progress);
    processor->owner.uses_flows |= next->context.program->needs_flows;
    self->prepared = generation;
    upkeep_renew_suffixes(processor);
}

// It comes a poll after upkeep_prepare, so that the warps have loaded the program's suffixes.
DEVICE void upkeep_announce(struct processor *processor) {
    processor->upkeep.announced = processor->upkeep.prepared;
    sys_release_fence();
    sys_store(&processor->control.link->prepared, processor->upkeep.prepared);
}

// Returns false if a warp is still in the step that it was in at the last call.
DEVICE bool upkeep_check_warps(struct processor *processor) {
    struct upkeep *self = &processor->upkeep;
    bool moving = true;
    for (u32 warp = 0; warp < warp_count(); warp++) {
        u32 steps = block_load(&processor->steps[warp]);
        // The second pass is for what a warp counted just as the first began.
        self->passes_due = steps != self->steps_seen[warp] ? 2 : self->passes_due;
        moving &= steps != self->steps_seen[warp] || steps % 2 == 0;
        self->steps_seen[warp] = steps;
    }
    return moving;
}

// One lane calls it, once a millisecond.
DEVICE_CALL void upkeep_poll_host(struct processor *processor) {
    struct upkeep *self = &processor->upkeep;
    struct control *control = &processor->control;
    const struct reorder_indices *indices = processor->reorder.indices;
    const struct running_program *oldest = &processor->programs[self->generation % 2];
    u32 closed = sys_load(&indices->closed);
    u32 sender_generation = sys_load(&indices->sender_generation);
    control_poll(control, upkeep_check_warps(processor));
    if (control->wanted_generation != self->prepared)
        upkeep_prepare(processor, control->wanted_generation);
    else if (self->announced != self->prepared)
        upkeep_announce(processor);
    if (closed || control_must_stop(control))
        block_store(&processor->command, WARPS_STOP);
    if (self->to_publish)
        return;
    self->retiring = self->prepared != self->generation && sender_generation == self->prepared;
    if (self->retiring || (self->passes_due && control_may_publish(control, oldest))) {
        self->to_publish = oldest->counter_count;
        self->passes_due = self->retiring ? 2 : self->passes_due - 1;
        control->published_ns = control->now_ns;
    }
}

// Publishes only a few counters, so that a program with many does not hold up the packets.
DEVICE_CALL void upkeep_publish(struct processor *processor) {
    enum { AT_ONCE = 64 };
    struct upkeep *self = &processor->upkeep;
    u32 count = min_u32(self->to_publish, AT_ONCE);
    u32 left = self->to_publish - count;
    FOR_EACH_LANE(i, count)
    program_publish_counter(&processor->programs[self->generation % 2], left + i);
    warp_sync();
    if (lane_is_leader()) {
        self->to_publish = left;
        if (!left && self->retiring) {
            self->generation = self->prepared;
            upkeep_renew_suffixes(processor);
            control_confirm(&processor->control, self->generation);
        }
    }
    warp_sync();
}

// Every lane calls it. Returns whether there is more to do.
DEVICE bool upkeep_step(struct processor *processor) {
    warp_sync(); // all lanes have read what the leader is about to change
    if (lane_is_leader()) {
        processor->control.now_ns = clock_wall_ns();
        if (control_poll_is_due(&processor->control))
            upkeep_poll_host(processor);
    }
    warp_sync();
    bool publishes = processor->upkeep.to_publish;
    if (publishes)
        upkeep_publish(processor);
    return publishes;
}
