// Gives a batch's scheduled packets their times, and copies them to their lines.
#pragma once

#include "kernels/abi/schedule_options.h"
#include "kernels/abi/worker_config.h"
#include "kernels/tx/staging.h"

// Counted from 1; 0 for a packet that is not to wait.
DEVICE u32 schedule_line_of(const struct program *program, const struct packet *packet) {
    bool forwarded = packet->outcome.verdict == VERDICT_FORWARD && packet->pipeline != NO_PIPELINE;
    return forwarded ? program->pipelines[packet->pipeline].schedule : 0;
}

DEVICE void schedule_count(const struct worker_config *config, u32 line, u32 counter, u32 amount) {
    counter_add(&config->counters[schedule_options_of(config->program, line)->counters + counter],
                amount);
}

// Takes the time that the units need from the pipeline's rate, and returns its start.
DEVICE u64 hold_reserve(struct line *line, const struct schedule_options *options, u32 units,
                        u64 earliest_ns) {
    u64 cost_ns = schedule_cost_ns(options, units, &line->fraction);
    for (;;) {
        u64 free_ns = dev_load_u64(line->pace);
        u64 start_ns = later_of(free_ns, earliest_ns);
        if (dev_cas_u64(line->pace, free_ns, start_ns + cost_ns))
            return start_ns;
    }
}

// `arrival_ns` is by clock_wall_ns. A line's times never fall, whatever the clock does.
DEVICE void hold_choose_start(struct schedules *schedules, struct line *line,
                              const struct schedule_options *options, u32 units, u64 arrival_ns) {
    schedules_read_clock(schedules);
    u64 earliest_ns = schedules->now_ns + schedules->margin_ns;
    u64 start_ns = arrival_ns + schedules->offset_ns + options->delay_ns;
    if (options->kind == SCHEDULE_RATE)
        start_ns = hold_reserve(line, options, units, later_of(earliest_ns, line->tail_ns));
    else if (options->kind == SCHEDULE_PERIOD)
        start_ns = schedule_next_slot(options, earliest_ns);
    schedules->start_ns = later_of(start_ns, line->tail_ns);
}

// Returns how many the line takes. The stages are done with `scratch`, which becomes each one's
// place among them.
DEVICE u32 hold_admit(const struct worker_config *config, u32 index, struct batch *batch,
                      u32 count) {
    const struct line *line = &config->schedules.lines[index];
    u32 slot_bytes = config->queues[line->queue].dma.slot_bytes;
    FOR_EACH_THREAD(i, count) {
        struct packet *packet = &batch->packets[i];
        if (schedule_line_of(config->program, packet) == index + 1 &&
            packet->length + VEC16_BYTES > slot_bytes)
            packet_drop(packet, REASON_TOO_BIG);
        batch->sums[i] = schedule_line_of(config->program, packet) == index + 1;
    }
    u32 taken = min_u32(block_prefix_sum(batch->sums, count), line_room(line));
    FOR_EACH_THREAD(i, count) {
        struct packet *packet = &batch->packets[i];
        if (schedule_line_of(config->program, packet) != index + 1)
            continue;
        bool fits = batch->sums[i] < taken;
        schedule_count(config, index, fits ? SCHEDULE_ACCEPTED : SCHEDULE_OVERFLOW, 1);
        packet->scratch = batch->sums[i];
        packet->copied = fits;
        packet->held = fits ? index + 1 : 0;
        if (!fits)
            packet_drop(packet, REASON_SCHEDULE_FULL);
    }
    return taken;
}

// The times are chosen after the copy, so that the margin need not cover that.
DEVICE void hold_in_line(struct worker_config *config, u32 index, struct batch *batch, u32 count,
                         u64 arrival_ns) {
    struct schedules *schedules = &config->schedules;
    struct line *line = &schedules->lines[index];
    const struct schedule_options *options = schedule_options_of(config->program, index);
    u32 tail = line->tail;
    u32 taken = hold_admit(config, index, batch, count);
    if (!taken)
        return;
    block_sync();
    schedules_give_way(schedules);
    struct tile tile = tile_of_width(TILE_MAX_WIDTH);
    FOR_EACH_TILE(tile, i, count) {
        const struct packet *packet = &batch->packets[i];
        if (packet->held == index + 1)
            staging_copy_out(packet,
                             line_slot(line, &config->queues[line->queue], tail + packet->scratch),
                             tile);
    }
    FOR_EACH_THREAD(i, count) {
        const struct packet *packet = &batch->packets[i];
        batch->sums[i] = packet->held == index + 1 ? schedule_units(options, packet) : 0;
    }
    u32 units = block_prefix_sum(batch->sums, count);
    if (thread_is_leader())
        hold_choose_start(schedules, line, options, units, arrival_ns);
    block_sync();

    FOR_EACH_THREAD(i, count) {
        struct packet *packet = &batch->packets[i];
        u32 fraction = 0;
        if (packet->held != index + 1)
            continue;
        struct timed_frame *frame = line_frame(line, tail + packet->scratch);
        packet->send_time_ns =
            schedules->start_ns + schedule_cost_ns(options, batch->sums[i], &fraction);
        frame->time_ns = packet->send_time_ns;
        frame->length = packet->length;
        frame->skew = packet->buffer % VEC16_BYTES;
        if (packet->scratch + 1 == taken)
            line->tail_ns = packet->send_time_ns;
    }
    if (thread_is_leader()) {
        if (!line_waiting(line))
            line->head_ns = schedules->start_ns;
        line->tail = tail + taken;
    }
}

// Every thread calls it, for a batch whose packets have been admitted. It ends in a barrier.
DEVICE_CALL void schedules_hold(struct worker_config *config, struct batch *batch, u32 count,
                                u64 arrival_ns) {
    for (u32 i = 0; i < config->schedules.count; i++)
        hold_in_line(config, i, batch, count, arrival_ns);
    block_sync();
}

// In a replay nothing waits: a packet gets the time that its own stamp calls for. The line has only
// the times, which show how many would be waiting.
DEVICE void rehearse_packet(struct worker_config *config, u32 index, struct packet *packet) {
    struct line *line = &config->schedules.lines[index];
    const struct schedule_options *options = schedule_options_of(config->program, index);
    while (line_waiting(line) && line_frame(line, line->head)->time_ns <= packet->time_ns)
        line->head++;
    if (line_waiting(line) == line->limit) {
        schedule_count(config, index, SCHEDULE_OVERFLOW, 1);
        packet_drop(packet, REASON_SCHEDULE_FULL);
        return;
    }
    u64 time_ns = packet->time_ns + options->delay_ns;
    if (options->kind == SCHEDULE_RATE)
        time_ns = hold_reserve(line, options, schedule_units(options, packet), time_ns);
    else if (options->kind == SCHEDULE_PERIOD)
        time_ns = schedule_next_slot(options, time_ns);
    packet->send_time_ns = line->tail_ns = later_of(time_ns, line->tail_ns);
    line_frame(line, line->tail++)->time_ns = packet->send_time_ns;
    schedule_count(config, index, SCHEDULE_ACCEPTED, 1);
}

// Every thread calls it, after the stages. It ends in a barrier.
DEVICE_CALL void schedules_rehearse(struct worker_config *config, struct batch *batch, u32 count) {
    for (u32 i = 0; thread_is_leader() && i < count; i++) {
        u32 line = schedule_line_of(config->program, &batch->packets[i]);
        if (line)
            rehearse_packet(config, line - 1, &batch->packets[i]);
    }
    block_sync();
}

DEVICE bool schedules_are_live(const struct worker_config *config) {
    return config->schedules.count && !config->repeatable;
}

DEVICE bool schedules_are_replayed(const struct worker_config *config) {
    return config->schedules.count && config->repeatable;
}
