// Rules on literal bytes in TCP and UDP payloads. A literal is found even if it spans segments, in
// whatever order they arrive.
#pragma once

#include "kernels/search/literals.h"
#include "kernels/stages/content_history.h"

struct content_tables {
    struct literal_set literals;
    struct table plain_rules; // of u32, in order: the rules without `contains`
};

DEVICE const struct content_tables *content_tables_of(const struct program *program,
                                                      const struct stage *stage) {
    const struct filter *filter = PROGRAM_AT(program, struct filter, stage->options);
    return PROGRAM_AT(program, struct content_tables, filter->tables);
}

// Whether the filter would do nothing but count a payload that has none of its literals.
DEVICE bool content_needs_literal(const struct program *program, const struct stage *stage) {
    return !action_drops(PROGRAM_AT(program, struct filter, stage->options)->default_action) &&
           !content_tables_of(program, stage)->plain_rules.count;
}

// A task's `found_parts` has a bit for each part of this size, which keeps the stride's phase.
DEVICE u32 content_part_bytes(struct text payload) {
    return (payload.length / (32 * LONG_STRIDE) + 1) * LONG_STRIDE;
}

// Adds what content_search.h has found in the payload itself.
DEVICE struct literal_search content_search_own(const struct stage_call *call,
                                                const struct literal_set *set,
                                                struct literal_search search) {
    struct haystack own = {.after = packet_payload(call->packet)};
    if (set->masked_rules)
        search.mask = call->task->found_rules % (1U << MOST_MASKED_RULES);
    for (u32 parts = call->task->found_parts; parts; parts &= parts - 1) {
        u32 bytes = content_part_bytes(own.after);
        u32 at = lowest_bit(parts) * bytes;
        search = literals_scan(call->context->program, set, own, at, at + bytes, search);
    }
    return search;
}

// Where a literal across a seam may have its window, other than across the seam too.
enum { WINDOW_BEFORE = 1, WINDOW_AFTER = 2, WINDOW_ANYWHERE = WINDOW_BEFORE | WINDOW_AFTER };

// Finds the literals that start before the seam between the two texts, and end after it.
DEVICE struct literal_search content_scan_seam(const struct program *program,
                                               const struct literal_set *set, struct text before,
                                               struct text after, u32 places,
                                               struct literal_search search) {
    after.length = min_u32(after.length, set->longest - 1);
    if (!before.length || !after.length)
        return search;
    struct haystack haystack = {.before = before, .after = after, .searched = after.length};
    u32 back = places & WINDOW_BEFORE ? set->most_after_window : set->stride - 1;
    u32 reach = places & WINDOW_AFTER ? after.length : WIDEST_WINDOW + set->stride - 2;
    return literals_scan(program, set, haystack, before.length - min_u32(before.length, back),
                         before.length + reach, search);
}

// Searches the seams between the segment and the edges of the holes that it fills.
DEVICE_CALL struct literal_search content_scan_holes(const struct stage_call *call,
                                                     const struct literal_set *set,
                                                     struct literal_search search) {
    const struct program *program = call->context->program;
    struct pool_user user = pool_user_of(&call->context->engine_state->flows, call->task);
    struct hole_list *list = history_lock_holes(call, &user);
    for (u32 i = 0; list && i < list->count; i++) {
        const struct hole *hole = hole_at(list, i);
        struct segment part = segment_within(packet_segment(call->packet), hole->range);
        if (!part.text.length)
            continue;
        struct text before = hole_edge(list, hole, EDGE_BEFORE);
        before.length = part.seq == hole->range.begin ? before.length : 0;
        search = content_scan_seam(program, set, before, part.text, WINDOW_ANYWHERE, search);
        if (segment_end(part) == hole->range.end)
            search = content_scan_seam(program, set, holes_join(list, before, part.text),
                                       hole_edge(list, hole, EDGE_AFTER), WINDOW_ANYWHERE, search);
    }
    history_unlock_holes(call, &user, list);
    return search;
}

// The bytes that end at the flow's `tail_end`.
DEVICE struct text content_tail(const struct stage_call *call) {
    if (stage_speculates(call) && call->speculation->previous)
        return text_last(packet_payload(call->speculation->previous),
                         call->context->program->tail_bytes);
    return flow_tail(&call->context->engine_state->flows, call->flow);
}

// Finds the literals that start in the flow's tail, and end in the segment.
DEVICE struct literal_search content_search_tail(const struct stage_call *call,
                                                 const struct literal_set *set,
                                                 struct literal_search search) {
    const struct program *program = call->context->program;
    const struct flow *flow = call->flow;
    struct segment segment = packet_segment(call->packet);
    bool cut = call->task->found_rules & FOUND_STARTS_BEFORE || segment.seq != flow->tail_end;
    u32 places = (cut ? WINDOW_AFTER : 0) |
                 (flow->tail_cleared_by != tail_searcher(call) ? WINDOW_BEFORE : 0);
    struct text tail = content_tail(call);
    if (segment_covers(segment, flow->tail_end) &&
        (places || !seam_has_no_window(program, set, tail, segment.text)))
        search = content_scan_seam(program, set, tail, segment_from(segment, flow->tail_end).text,
                                   places, search);
    if (search.ends_after)
        ((struct flow_task *)(const struct flow_task *)call->task)->found_rules |= FOUND_ENDS_AFTER;
    return search;
}

// The first rule from `from` on whose literals, if it has any, are in the packet.
DEVICE u32 content_next_rule(const struct stage_call *call, u32 from) {
    const struct program *program = call->context->program;
    const struct content_tables *tables = content_tables_of(program, call->stage);
    const struct literal_set *set = &tables->literals;
    struct literal_search search = content_search_own(call, set, literal_search_from(from));
    const struct flow *flow = call->flow;
    if (flow && flow->has_tail_end && set->longest > 1) {
        search = content_search_tail(call, set, search);
        if (flow->has_holes && seq_before(packet_first_data_seq(call->packet), flow->tail_end))
            search = content_scan_holes(call, set, search);
    }
    u32 first = literal_search_first(search);
    const u32 *plain = PROGRAM_AT(program, u32, tables->plain_rules.offset);
    for (u32 i = 0; i < tables->plain_rules.count && plain[i] < first; i++)
        if (plain[i] >= from)
            return plain[i];
    return first;
}

// The search tells only the rule, so the audit log looks for the list's entry in the same bytes.
DEVICE_CALL void content_note_searched(const struct stage_call *call) {
    const struct note_arenas *notes = &call->context->notes;
    struct packet *packet = call->packet;
    if (!(call->context->program->noted_details & DETAIL_SEARCHED) ||
        !last_note_is_hit_in(notes, packet, call->number))
        return;
    if (call->flow && call->flow->has_tail_end &&
        packet_segment(packet).seq == call->flow->tail_end)
        note_searched(notes, packet, content_tail(call));
    note_searched(notes, packet, packet_payload(packet));
}

DEVICE_CALL void content_filter_match(struct stage_call call) {
    struct packet *packet = call.packet;
    struct rule_scan scan = rule_scan_start(&call, false);
    stage_count_payload(&call, filter_of(&call)->seen_counter);
    for (u32 i = 0; !scan.rule && (i = content_next_rule(&call, i)) != NO_RULE; i++) {
        const struct rule *rule = filter_rule(&call, i);
        rule_scan_take(&scan, &call, i,
                       fit_if(rule_matches_packet(&call, rule) && rule_rate_fits(&call, rule)));
    }
    if (packet->note_count)
        content_note_searched(&call);
    if (packet_truncated(packet)) // the literal of a rule that passes may be in the missing part
        scan.possible = scan.rule ? 0 : 1U << ACTION_PASS;
    rule_scan_apply(scan, &call);
    if (packet->outcome.verdict)
        return;
    if (packet_is_tcp_fragment(packet))
        filter_undecided(&call, CAUSE_FRAGMENT, false);
    else if (call.flow && call.flow->was_evicted)
        filter_undecided(&call, CAUSE_FLOW_EVICTED, true);
    else if (call.flow && history_hits_lost_hole(&call))
        filter_undecided(&call, cause_of_lost_buffer(&call), true);
}

DEVICE void content_filter_run(const struct stage_call *call) {
    if (call->task && (packet_payload(call->packet).length || packet_is_tcp_fragment(call->packet)))
        content_filter_match(*call);
}
