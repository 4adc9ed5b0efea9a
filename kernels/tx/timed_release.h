// Moves frames whose time is near from their lines to the send ring, in rounds of a batch at most.
// The lines of one queue are merged by time, since a descriptor holds back all that follow it.
#pragma once

#include "kernels/tx/deadlines.h"
#include "kernels/tx/timed_enqueue.h"

// NOLINTBEGIN(bugprone-macro-parentheses): `i` is being declared
#define FOR_EACH_LINE_WITH(schedules, first_line, i)            \
    for (u32 i = (first_line); (i) < (schedules)->count; (i)++) \
        if ((schedules)->lines[i].first == (first_line))
// NOLINTEND(bugprone-macro-parentheses)

DEVICE void schedule_count_drop(const struct worker_config *config, enum reason reason,
                                u32 packets) {
    counter_add(&config->counters[COUNTER_VERDICTS + VERDICT_DROP - 1], packets);
    counter_add(&config->counters[COUNTER_REASONS + reason - 1], packets);
}

// The frames at the line's head that are too late to send or have no link, and then those that are
// ready.
DEVICE void release_survey(struct worker_config *config, u32 index) {
    struct line *line = &config->schedules.lines[index];
    const struct schedule_options *options = schedule_options_of(config->program, index);
    u64 now_ns = config->schedules.now_ns;
    FOR_EACH_THREAD(i, min_u32(line_waiting(line), BATCH_SIZE)) {
        struct timed_frame *frame = line_frame(line, line->head + i);
        if (frame->time_ns > now_ns + line->lead_ns)
            break;
        frame->dropped = config->queues[line->queue].link_down ||
                         (options->drops_late && now_ns > frame->time_ns + options->tolerance_ns);
        block_atomic_add(frame->dropped ? &line->expired : &line->ready, 1);
    }
}

DEVICE u32 release_ready_before(const struct line *line, u64 time_ns) {
    u32 low = 0;
    for (u32 high = line->ready; low < high;) {
        u32 middle = (low + high) / 2;
        if (line_frame(line, line->head + line->expired + middle)->time_ns < time_ns)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// Makes packets of the line's frames that are among the queue's first `count`. `scratch` is the
// frame's number. At equal times the earlier line goes first.
DEVICE void release_gather(struct worker_config *config, u32 index, struct batch *batch,
                           u32 count) {
    struct schedules *schedules = &config->schedules;
    struct line *line = &schedules->lines[index];
    FOR_EACH_THREAD(i, min_u32(line->ready, count)) {
        u32 number = line->head + line->expired + i;
        const struct timed_frame *frame = line_frame(line, number);
        u32 place = i;
        FOR_EACH_LINE_WITH(schedules, line->first, other)
        place += other == index ? 0
                                : release_ready_before(&schedules->lines[other],
                                                       frame->time_ns + (other < index));
        if (place >= count)
            break;
        struct packet *packet = &batch->packets[place];
        u64 buffer = line_slot(line, &config->queues[line->queue], number) + frame->skew;
        packet_arrive(packet, buffer, frame->length, line->port, frame->time_ns);
        packet->data = (u8 *)buffer;
        packet->send_time_ns = frame->time_ns;
        packet->egress = line->port;
        packet->held = index + 1;
        packet->scratch = number;
        block_atomic_add(&line->taken, 1);
    }
}

DEVICE bool release_needs_mark(const struct line *first, const struct batch *batch, u32 i) {
    u64 before_ns = i ? batch->packets[i - 1].send_time_ns : first->marked_ns;
    return first->gate.producer &&
           mark_time_of(batch->packets[i].send_time_ns) != mark_time_of(before_ns);
}

// `batch->sums[i]` counts the marks that the packets before it need.
DEVICE void release_send(const struct worker_config *config, const struct line *first,
                         const struct batch *batch, u32 i, u32 count) {
    const struct schedules *schedules = &config->schedules;
    const struct packet *packet = &batch->packets[i];
    const struct queue *queue = &config->queues[first->queue];
    const struct gate *gate = &first->gate;
    struct timed_frame *frame = line_frame(&schedules->lines[packet->held - 1], packet->scratch);
    u64 late_ns = later_of(schedules->now_ns, packet->send_time_ns) - packet->send_time_ns;
    bool marks = release_needs_mark(first, batch, i);
    frame->late_ns = late_ns >> 32 ? ~0U : (u32)late_ns;
    frame->device_time = (u32)(packet->send_time_ns - schedules->offset_ns);
    frame->mark = first->mark_count + batch->sums[i] + marks - 1;
    if (marks) {
        u32 time = (u32)(mark_time_of(packet->send_time_ns) - schedules->offset_ns);
        u32 position = queue->rings.tx.next - first->first_index + i;
        dev_store(&gate->passed[frame->mark & gate->mask], time);
        dev_store_u64(&gate->marks[frame->mark & gate->mask], (u64)time << 32 | position);
    }
    queue_send(queue, i, count, packet, packet->buffer);

    u64 *egress = config->counters + config->program->ports[packet->egress].counters;
    counter_add(&config->counters[COUNTER_VERDICTS + VERDICT_FORWARD - 1], 1);
    counter_add(&egress[PORT_SENT], 1);
    counter_add(&egress[PORT_SENT_BYTES], packet->length);
}

// Tells the gate's keeper of new descriptors, scheduled or not. They must have been fenced.
DEVICE void release_tell_keeper(struct line *first, const struct queue *queue) {
    if (!first->gate.producer || first->written == queue->rings.tx.next - first->first_index)
        return;
    first->written = queue->rings.tx.next - first->first_index;
    dev_store_u64(first->gate.progress, (u64)first->mark_count << 32 | first->written);
}

// On the leader.
DEVICE void release_advance(struct worker_config *config, u32 first_index,
                            const struct batch *batch, u32 count, u32 marks) {
    struct schedules *schedules = &config->schedules;
    struct line *first = &schedules->lines[first_index];
    struct queue *queue = &config->queues[first->queue];
    if (count) {
        first->mark_count += marks;
        first->marked_ns = batch->packets[count - 1].send_time_ns;
        queue->moves.sent = count;
        sys_release_fence();
        queue_advance(queue);
        release_tell_keeper(first, queue);
    }
    FOR_EACH_LINE_WITH(schedules, first_index, i) {
        struct line *line = &schedules->lines[i];
        if (line->expired && queue->link_down) {
            schedule_count_drop(config, REASON_LINK_DOWN, line->expired);
        } else if (line->expired) {
            schedule_count(config, i, SCHEDULE_LATE, line->expired);
            schedule_count_drop(config, REASON_LATE, line->expired);
        }
        line->head += line->expired + line->taken;
        line->expired = line->ready = line->taken = 0;
        if (line_waiting(line))
            line->head_ns = line_frame(line, line->head)->time_ns;
    }
    schedules_read_clock(schedules);
}

// Every thread calls it, and learns how many frames left. What finds the ring full stays in its
// line.
DEVICE u32 release_round(struct worker_config *config, u32 first_index, struct batch *batch) {
    const struct schedules *schedules = &config->schedules;
    const struct line *first = &schedules->lines[first_index];
    FOR_EACH_LINE_WITH(schedules, first_index, i)
    release_survey(config, i);
    block_sync();

    u32 ready = 0;
    u32 expired = 0;
    FOR_EACH_LINE_WITH(schedules, first_index, i) {
        ready += schedules->lines[i].ready;
        expired += schedules->lines[i].expired;
    }
    u32 room = queue_send_room(&config->queues[first->queue], 0);
    u32 count = min_u32(min_u32(ready, room), BATCH_SIZE);
    FOR_EACH_LINE_WITH(schedules, first_index, i)
    release_gather(config, i, batch, count);
    block_sync();

    FOR_EACH_THREAD(i, count)
    batch->sums[i] = release_needs_mark(first, batch, i);
    u32 marks = block_prefix_sum(batch->sums, count);
    FOR_EACH_THREAD(i, count)
    release_send(config, first, batch, i, count);
    block_sync();
    if (thread_is_leader())
        release_advance(config, first_index, batch, count, marks);
    block_sync();
    return count + expired;
}
