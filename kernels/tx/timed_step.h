// What a worker with lines does at its start, and after each of its steps.
#pragma once

#include "kernels/tx/timed_release.h"

// On the leader, once the queues have begun.
DEVICE_CALL void schedules_begin(struct worker_config *config) {
    struct schedules *schedules = &config->schedules;
    for (u32 i = 0; i < schedules->count; i++) {
        struct line *line = &schedules->lines[i];
        struct ring *tx = &config->queues[line->queue].rings.tx;
        if (line->gate.producer) {
            line->first_index = tx->next;
            tx->producer = &line->ring_producer;
        }
    }
    while (schedules->timed_workers && !dev_load_u64(schedules->device_offset_ns) &&
           sys_load(&config->link->command) % (1U << COMMAND_BITS) == COMMAND_RUN) {
    }
}

// Returns how many more of the line's frames are known to have left the device.
DEVICE u32 settle_check(struct line *line, const struct queue *queue) {
    u32 posted = queue_is_mlx5(queue) ? queue->mlx5.tx.posted : queue->rings.tx.next;
    if (queue_in_flight(queue) > posted - line->checkpoint_posted)
        return 0;
    u32 count = line->checkpoint_head - line->settled;
    line->checkpoint_head = line->head;
    line->checkpoint_posted = posted;
    return count;
}

// By now the gate's keeper has said when it published the frame.
DEVICE void settle_frame(const struct worker_config *config, u32 index,
                         const struct timed_frame *frame) {
    enum { MOST_SUMMED_NS = 100000000 }; // a warp's amounts must add up within 32 bits
    const u32 bounds[SCHEDULE_ERROR_BUCKETS - 1] = {SCHEDULE_ERROR_BOUNDS};
    const struct line *lines = config->schedules.lines;
    const struct gate *gate = &lines[lines[index].first].gate;
    u32 error_ns = frame->late_ns;
    if (gate->producer) {
        u32 at_gate_ns = dev_load(&gate->passed[frame->mark & gate->mask]) - frame->device_time;
        error_ns = max_u32(error_ns, at_gate_ns >> 31 ? 0 : at_gate_ns);
    }
    u32 bucket = 0;
    for (u32 i = 0; i < SCHEDULE_ERROR_BUCKETS - 1; i++)
        bucket += error_ns > bounds[i];
    schedule_count(config, index, SCHEDULE_ERRORS + bucket, 1);
    schedule_count(config, index, SCHEDULE_ERRORS + SCHEDULE_ERROR_BUCKETS,
                   min_u32(error_ns, MOST_SUMMED_NS));
    if (error_ns > schedule_options_of(config->program, index)->tolerance_ns)
        schedule_count(config, index, SCHEDULE_LATE, 1);
}

// On the leader.
DEVICE void schedules_plan_step(struct worker_config *config, bool last) {
    enum { IMMINENT_NS = 1000000 }; // a CPU thread that slept now might oversleep
    struct schedules *schedules = &config->schedules;
    schedules->due = 0;
    schedules->settles = schedules->imminent = false;
    for (u32 i = 0; i < schedules->count; i++)
        release_tell_keeper(&schedules->lines[i], &config->queues[schedules->lines[i].queue]);
    schedules_read_clock(schedules);
    for (u32 i = 0; i < schedules->count; i++) {
        struct line *line = &schedules->lines[i];
        const struct queue *queue = &config->queues[line->queue];
        line->settled += line->settling;
        line->settling = last ? line->head - line->settled : settle_check(line, queue);
        schedules->settles |= line->settling != 0;
        if (!line_waiting(line))
            continue;
        if (last)
            schedule_count_drop(config, REASON_STOPPED, line_waiting(line));
        else if (line->head_ns <= schedules->now_ns + line->lead_ns)
            schedules->due |= 1U << line->first;
        schedules->imminent |=
            line->head_ns <= schedules->now_ns + IMMINENT_NS && queue_send_room(queue, 0);
    }
    if (last) {
        dev_release_fence();
        dev_store(schedules->ended, true);
    }
}

// Every thread calls it, once the step's moves are published and its batch is no longer needed.
// Returns whether anything was counted, after a barrier if so.
DEVICE_CALL bool schedules_step(struct worker_config *config, struct batch *batch, bool last) {
    const struct schedules *schedules = &config->schedules;
    if (thread_is_leader())
        schedules_plan_step(config, last);
    block_sync();
    for (u32 due = schedules->due; due; due &= due - 1)
        while (release_round(config, lowest_bit(due), batch) >= BATCH_SIZE) {
        }
    for (u32 index = 0; index < schedules->count; index++) {
        const struct line *line = &schedules->lines[index];
        FOR_EACH_THREAD(i, line->settling)
        if (!line_frame(line, line->settled + i)->dropped)
            settle_frame(config, index, line_frame(line, line->settled + i));
    }
    if (schedules->settles)
        block_sync();
    return schedules->due || schedules->settles;
}
