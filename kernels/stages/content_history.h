// What content_filter remembers of the bytes that a flow has passed: the tail, which is the last
// few bytes, and the holes before it. A stream that arrives in order needs only the tail.
#pragma once

#include "kernels/flow/holes.h"
#include "kernels/rules/undecided.h"

// A hole this far behind is not due to loss, since no sender has so many bytes in flight.
enum { STALE_HOLE_BYTES = BACKLOG_BYTES };

DEVICE u32 tail_bytes_of(u32 size) {
    return LEAST_TAIL_BYTES << size;
}

DEVICE u8 *flow_tail_bytes(const struct flow_table *table, const struct flow *flow, u32 size) {
    return table->tails[size] + (u64)flow->slot * tail_bytes_of(size);
}

// During a reload, a flow's tail may lie in an array that this worker does not know yet.
DEVICE struct text flow_tail(const struct flow_table *table, const struct flow *flow) {
    if (!flow->tail_length || flow->tail_size > table->tail_size)
        return TEXT("");
    return text_of(flow_tail_bytes(table, flow, flow->tail_size), flow->tail_length);
}

// Appends bytes that directly follow the tail, and keeps the last `most` bytes.
DEVICE void flow_extend_tail(const struct flow_table *table, struct flow *flow, u32 most,
                             struct text bytes) {
    u8 *tail = flow_tail_bytes(table, flow, table->tail_size);
    flow->tail_end += bytes.length;
    bytes = text_last(bytes, most);
    struct text kept = text_last(flow_tail(table, flow), most - bytes.length);
    bytes_join(tail, kept.bytes, kept.length, bytes.bytes, bytes.length);
    flow->tail_length = kept.length + bytes.length;
    flow->tail_size = table->tail_size;
}

// Stands for the literals that the packet is searched for, and is never 0.
DEVICE u32 tail_searcher(const struct stage_call *call) {
    return (call->context->program->generation * MAX_PIPELINES + call->packet->pipeline) * 2 + 1;
}

// For a tail that ends with the task's payload, which directly followed the tail before it.
DEVICE void flow_note_tail_searched(const struct stage_call *call, const struct flow_task *task) {
    call->flow->tail_cleared_by = task->found_rules & FOUND_ENDS_AFTER ? 0 : tail_searcher(call);
}

DEVICE bool range_is_empty(struct seq_range range) {
    return range.begin == range.end;
}

DEVICE void range_widen(struct seq_range *range, struct seq_range more) {
    if (!range_is_empty(more))
        *range = range_is_empty(*range) ? more : range_hull(*range, more);
}

// Locks the flow's list of holes, or returns NULL. If the list was evicted, its holes become lost.
DEVICE_CALL struct hole_list *history_lock_holes(const struct stage_call *call,
                                                 const struct pool_user *user) {
    struct holes *holes = &stage_flow_extension(call)->holes;
    if (!call->flow->has_holes)
        return NULL;
    if (buffer_lock(user, &holes->list))
        return (struct hole_list *)buffer_data(user, holes->list);
    range_widen(&holes->lost, holes->hull);
    holes->hull.end = holes->hull.begin;
    return NULL;
}

// A literal that spans the point where a stream was picked up needs the byte before that point. So
// if the edge there is gone, that byte cannot be inspected. This does not hold for a flow whose SYN
// was seen: it is picked up only after a restart or a long silence, and its tail is gone anyway.
DEVICE struct seq_range history_pick_up_seam(const struct flow *flow, u32 seq) {
    return (struct seq_range){.begin = seq - !flow->opened, .end = seq};
}

// Unlocks the list. Few streams ever go back to before the point where they were picked up, so a
// list with only that hole is spare.
DEVICE_CALL void history_unlock_holes(const struct stage_call *call, const struct pool_user *user,
                                      struct hole_list *list) {
    struct holes *holes = &stage_flow_extension(call)->holes;
    struct seq_range hull = {0};
    enum buffer_state state = BUFFER_FREE;
    for (u32 i = 0; list && i < list->count; i++) {
        const struct hole *hole = hole_at(list, i);
        range_widen(&hull, hole->open_ended ? history_pick_up_seam(call->flow, hole->range.end)
                                            : hole->range);
        state = hole->open_ended && state != BUFFER_NEEDED ? BUFFER_SPARE : BUFFER_NEEDED;
    }
    if (list) {
        holes->hull = hull;
        buffer_unlock(user, &holes->list, state);
    }
    call->flow->has_holes =
        call->flow->has_holes && (holes->list.word || !range_is_empty(holes->lost));
}

// Whether the packet has bytes in a hole whose edges are gone.
DEVICE bool history_hits_lost_hole(const struct stage_call *call) {
    struct segment segment = packet_segment(call->packet);
    return call->flow->has_holes && seq_before(segment.seq, call->flow->tail_end) &&
           segment_within(segment, stage_flow_extension(call)->holes.lost).text.length;
}

// Forgets the holes that lie wholly before `seq`. They count as `lost`, unless `seq` is so far back
// that the sequence numbers will soon wrap round to them.
DEVICE_CALL void history_drop_holes(struct holes *holes, struct hole_list *list, u32 seq,
                                    bool lost) {
    for (u32 i = list ? list->count : 0; i-- > 0;) {
        struct hole *hole = hole_at(list, i);
        if (seq_before(seq, hole->range.end))
            continue;
        if (lost && !hole->open_ended)
            range_widen(&holes->lost, hole->range);
        holes_remove(list, hole);
    }
    if (!lost && !range_is_empty(holes->lost) && seq_before(holes->lost.begin, seq))
        holes->lost.begin = seq_min(seq, holes->lost.end);
}

// Returns a list with room for one more hole. On failure it returns NULL, and `list` is unchanged.
DEVICE_CALL struct hole_list *history_make_room(const struct stage_call *call,
                                                const struct pool_user *user,
                                                struct hole_list *list, bool evicts) {
    struct flow *flow = call->flow;
    struct holes *holes = &stage_flow_extension(call)->holes;
    if (list && list->count == list->capacity)
        history_drop_holes(holes, list, flow->tail_end - STALE_HOLE_BYTES, true);
    if (list && list->count < list->capacity) {
        buffer_renew(user, &holes->list);
        return list;
    }
    u32 count = list ? list->count : 0;
    u32 edge_bytes = (call->context->program->tail_bytes + 3) / 4 * 4;
    u32 bytes = holes_bytes(edge_bytes, count + 1);
    struct buffer_ref ref;
    if (count == MOST_HOLES || bytes > LARGE_BUFFER_BYTES ||
        !buffer_alloc(user, bytes, evicts, &ref))
        return NULL;
    struct hole_list *larger = (struct hole_list *)buffer_data(user, ref);
    u32 room = pool_buffer_bytes(ref.pool) - holes_bytes(edge_bytes, 0);
    *larger = (struct hole_list){.capacity = min_u32(room / hole_stride(edge_bytes), MOST_HOLES),
                                 .edge_bytes = edge_bytes};
    for (u32 i = 0; i < count; i++) {
        const struct hole *hole = hole_at(list, i);
        struct hole *copy = holes_add(larger, hole->range, hole_edge(list, hole, EDGE_BEFORE),
                                      hole_edge(list, hole, EDGE_AFTER));
        copy->open_ended = hole->open_ended;
    }
    if (list)
        buffer_unlock(user, &holes->list, BUFFER_FREE);
    if (!flow->has_holes)
        holes->lost.begin = holes->lost.end = 0;
    holes->list = ref;
    flow->has_holes = true;
    return larger;
}

DEVICE void content_forget_tail(struct flow *flow) {
    flow->has_tail_end = false;
    flow->tail_length = 0;
}

DEVICE_CALL void content_forget(struct stage_call call) {
    struct pool_user user = pool_user_of(&call.context->engine_state->flows, call.task);
    if (call.flow->has_holes)
        buffer_free(&user, &stage_flow_extension(&call)->holes.list);
    call.flow->has_holes = false;
    content_forget_tail(call.flow);
}

// Starts the history at a segment whose predecessors were not seen, and may still arrive.
DEVICE struct hole_list *history_pick_up(const struct stage_call *call,
                                         const struct pool_user *user, u32 seq) {
    content_forget(*call);
    call->flow->has_tail_end = true;
    call->flow->tail_end = seq;
    struct hole_list *list = history_make_room(call, user, NULL, false);
    struct seq_range earlier = {.begin = seq - STALE_HOLE_BYTES, .end = seq};
    if (list) {
        holes_add(list, earlier, TEXT(""), TEXT(""))->open_ended = true;
    } else {
        stage_flow_extension(call)->holes =
            (struct holes){.lost = history_pick_up_seam(call->flow, seq)};
        call->flow->has_holes = true;
    }
    return list;
}

// Limits the missing bytes, or a few stray segments could wrap the sequence numbers past a hole.
DEVICE bool history_allows_gap(struct hole_list *list, u32 bytes) {
    u64 missing = bytes;
    for (u32 i = 0; list && i < list->count; i++)
        missing += hole_at(list, i)->range.end - hole_at(list, i)->range.begin;
    return missing <= SKIP_STEP_BYTES;
}

DEVICE bool history_adds_hole(const struct flow *flow, struct hole_list *list,
                              struct segment segment) {
    bool splits = false;
    for (u32 i = 0; list && i < list->count; i++)
        splits |= range_holds(hole_at(list, i)->range, segment.seq - 1) &&
                  range_holds(hole_at(list, i)->range, segment_end(segment));
    return splits || seq_before(flow->tail_end, segment.seq);
}

// Extends the holes' edges and the tail with bytes that have passed.
DEVICE void history_grow_edges(const struct stage_call *call, struct hole_list *list, u32 most,
                               struct segment known) {
    const struct flow_table *table = &call->context->engine_state->flows;
    struct flow *flow = call->flow;
    holes_grow_edges(list, known);
    flow->tail_length = edge_grow_backwards(flow_tail_bytes(table, flow, flow->tail_size),
                                            flow->tail_length, most, flow->tail_end, known);
}

DEVICE_CALL void history_fill_holes(const struct stage_call *call, struct hole_list *list, u32 most,
                                    struct segment segment) {
    // Appending nothing moves the tail to the current array.
    flow_extend_tail(&call->context->engine_state->flows, call->flow, most, TEXT(""));
    for (u32 i = list->count; i-- > 0;) {
        struct segment part = segment_within(segment, hole_at(list, i)->range);
        struct segment sides[2];
        if (!part.text.length)
            continue;
        holes_fill(list, hole_at(list, i), part, sides);
        history_grow_edges(call, list, most, part);
        history_grow_edges(call, list, most, sides[EDGE_BEFORE]);
        history_grow_edges(call, list, most, sides[EDGE_AFTER]);
    }
}

// Returns false if the packet is dropped, because there is no room to record its hole.
DEVICE_CALL bool history_update_holes(struct stage_call call, struct segment segment, u32 most) {
    const struct flow_table *table = &call.context->engine_state->flows;
    struct flow *flow = call.flow;
    struct pool_user user = pool_user_of(table, call.task);
    struct hole_list *list = flow->has_tail_end ? history_lock_holes(&call, &user)
                                                : history_pick_up(&call, &user, segment.seq);
    if (flow->has_holes)
        history_drop_holes(&stage_flow_extension(&call)->holes, list,
                           flow->tail_end - MOST_SKIP_BYTES, false);
    struct seq_range gap = {.begin = flow->tail_end, .end = seq_max(flow->tail_end, segment.seq)};
    if (history_adds_hole(flow, list, segment)) {
        bool allowed = history_allows_gap(list, gap.end - gap.begin);
        struct hole_list *roomy = allowed ? history_make_room(&call, &user, list, true) : NULL;
        if (!roomy) {
            history_unlock_holes(&call, &user, list);
            if (allowed || flow->opened)
                filters_undecided(&call, pipeline_of(&call)->content_filters,
                                  allowed ? CAUSE_NO_BUFFER : CAUSE_GAP, false);
            if (call.packet->outcome.verdict)
                return false;
            roomy = history_pick_up(&call, &user, segment.seq);
        } else if (!range_is_empty(gap)) {
            holes_add(roomy, gap, flow_tail(table, flow), TEXT(""));
            flow->tail_end = gap.end;
            flow->tail_length = 0;
        }
        list = roomy;
    }
    if (list) {
        history_fill_holes(&call, list, most, segment);
        holes_grow_edges(list, segment_from(segment, flow->tail_end));
    }
    history_unlock_holes(&call, &user, list);
    return true;
}

// Whether a segment that follows the tail directly may also change the holes.
DEVICE bool history_touches_holes(const struct flow *flow, struct segment segment, u32 most) {
    enum { LOOK_BACK_BITS = 28 }; // holes are checked for their age once in 2^28 bytes
    return flow->has_holes &&
           (flow->tail_length < most || (segment.seq ^ segment_end(segment)) >> LOOK_BACK_BITS);
}

// Records a segment with payload, after all of the pipeline's filters have passed it.
DEVICE_CALL void content_note_passed(struct stage_call call) {
    const struct flow_table *table = &call.context->engine_state->flows;
    struct flow *flow = call.flow;
    struct segment segment = packet_segment(call.packet);
    u32 most = call.context->program->tail_bytes;
    if (packet_truncated(call.packet)) { // by a capture, so the missing bytes will never arrive
        content_forget(call);
        flow->has_tail_end = true;
        flow->tail_end = packet_data_end_seq(call.packet);
        return;
    }
    if (flow->has_tail_end && segment.seq == flow->tail_end &&
        !history_touches_holes(flow, segment, most)) {
        flow_note_tail_searched(&call, call.task);
    } else {
        flow->tail_cleared_by = 0;
        if (!history_update_holes(call, segment, most))
            return;
    }
    if (segment_covers(segment, flow->tail_end))
        flow_extend_tail(table, flow, most, segment_from(segment, flow->tail_end).text);
}
