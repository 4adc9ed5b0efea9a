// Rules on literal bytes in TCP and UDP payloads, also where a literal starts in earlier segments.
#pragma once

#include "kernels/stages/filter.h"
#include "kernels/text/literals.h"

struct content_tables {
    struct literal_set literals;
    struct table plain_rules; // of u32, rising: those without `contains`
};

DEVICE const struct content_tables *content_tables_of(const struct program *program,
                                                      const struct stage *stage) {
    const struct filter *filter = PROGRAM_AT(program, struct filter, stage->options);
    return PROGRAM_AT(program, struct content_tables, filter->tables);
}

// The stage runs on one lane, in its flow's turn. Before that any lanes search parts of the
// payload, and leave only the range in which they found something.
DEVICE void content_presearch(const struct program *program, const struct packet *packet, u32 begin,
                              u32 end, struct turn *turn) {
    const struct pipeline *pipeline = &program->pipelines[packet->pipeline];
    const struct stage *stages = PROGRAM_AT(program, struct stage, pipeline->stages.offset);
    struct haystack haystack = {{NULL, 0}, packet_payload(packet)};
    struct literal_search search = literal_search_from(0);
    for (u32 bits = pipeline->content_filters; bits; bits &= bits - 1)
        search =
            literals_scan(program, &content_tables_of(program, stages + lowest_bit(bits))->literals,
                          haystack, begin, min_u32(end, haystack.after.length), search);
    if (search.end) {
        lanes_lower(&turn->found_begin, search.begin);
        lanes_raise(&turn->found_end, search.end);
    }
}

DEVICE bool flow_has_tail(const struct flow_table *table, const struct flow *flow) {
    return flow->tail_length && table->tail_bytes == 1U << flow->tail_shift;
}

// The flow's last bytes, and those of the segment that follow them. Either may be empty.
DEVICE struct haystack content_joint(const struct flow_table *table, const struct flow *flow,
                                     struct segment segment) {
    struct haystack joint = {text_of(flow_tail(table, flow), 0), segment.text};
    if (flow_has_tail(table, flow) && segment_covers(segment, flow->tail_end)) {
        joint.before.length = flow->tail_length;
        joint.after = segment_from(segment, flow->tail_end).text;
    }
    return joint;
}

// After all of the pipeline's content filters have seen the segment.
DEVICE_CALL void content_keep_tail(const struct flow_table *table, u32 most, struct flow *flow,
                                   struct segment segment) {
    if (flow_has_tail(table, flow) && !seq_before(flow->tail_end, segment_end(segment)))
        return;
    struct haystack joint = content_joint(table, flow, segment);
    u8 *tail = flow_tail(table, flow);
    u32 total = joint.before.length + joint.after.length;
    u32 length = min_u32(total, most);
    u32 kept = length - min_u32(length, joint.after.length);
    ROLLED
    for (u32 i = 0; i < kept; i++) // they move down within the tail
        tail[i] = tail[joint.before.length - kept + i];
    if (length) // there are no tails if every literal is one byte
        bytes_copy_run(tail + kept, joint.after.bytes + joint.after.length - (length - kept),
                       length - kept);
    flow->tail_length = length;
    flow->tail_shift = table->tail_bytes ? lowest_bit(table->tail_bytes) : 0;
    flow->tail_end = segment_end(segment);
}

// The first rule from `from` on whose literals, if it has any, are in the packet.
DEVICE u32 content_next_rule(const struct stage_call *call, u32 from) {
    const struct program *program = call->context->program;
    const struct content_tables *tables = content_tables_of(program, call->stage);
    const struct literal_set *set = &tables->literals;
    struct literal_search search = literal_search_from(from);
    struct haystack own = {{NULL, 0}, packet_payload(call->packet)};
    if (call->turn->found_end)
        search = literals_scan(program, set, own, call->turn->found_begin, call->turn->found_end,
                               search);
    if (call->flow && set->longest > 1) {
        struct haystack joint =
            content_joint(&call->context->common->flows, call->flow, packet_segment(call->packet));
        u32 seam = joint.before.length;
        joint.after.length = min_u32(joint.after.length, set->longest - 1);
        if (seam && joint.after.length)
            search = literals_scan(program, set, joint,
                                   (seam - min_u32(seam, set->longest - 1)) / STRETCH_BYTES *
                                       STRETCH_BYTES,
                                   seam + joint.after.length, search);
    }
    const u32 *plain = PROGRAM_AT(program, u32, tables->plain_rules.offset);
    for (u32 i = 0; i < tables->plain_rules.count && plain[i] < search.rule; i++)
        if (plain[i] >= from)
            return plain[i];
    return search.rule;
}

DEVICE_CALL void content_filter_judge(struct stage_call call) {
    struct packet *packet = call.packet;
    struct judgement judgement = judgement_start(&call, false);
    lanes_count(&call.context->counters[filter_of(&call)->seen_counter],
                packet_payload(packet).length);
    for (u32 i = 0; !judgement.rule && (i = content_next_rule(&call, i)) != NO_RULE; i++)
        judgement_take(&judgement, &call, i,
                       fit_if(rule_matches_packet(&call, filter_rule(&call, i))));
    if (packet_truncated(packet)) // a rule that passes it may lie in what was cut
        judgement.possible = judgement.rule ? 0 : 1U << ACTION_PASS;
    judgement_apply(judgement, &call);
    if (packet->outcome.verdict)
        return;
    if (packet_is_tcp_fragment(packet))
        filter_undecided(&call, REASON_UNDECIDED_FRAGMENT, false);
    else if (!call.flow && packet_is_segment(packet) && packet_segment(packet).text.length)
        filter_undecided(&call, REASON_TABLE_FULL, false);
}

DEVICE void content_filter_run(const struct stage_call *call) {
    if (call->turn && (packet_payload(call->packet).length || packet_is_tcp_fragment(call->packet)))
        content_filter_judge(*call);
}
