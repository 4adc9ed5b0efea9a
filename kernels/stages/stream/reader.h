// The state of reading one packet's part of a stream, and how what it finds reaches the filters.
#pragma once

#include "kernels/rules/conditions.h"
#include "kernels/rules/undecided.h"

struct stream_reader {
    struct stage_call call; // its stage is the filter that was last asked
    GLOBAL(const struct pipeline) pipeline;
    SHARED(struct stream) stream;
    struct pool_user user;
    struct message message;
    bool judged;  // a message of this packet has been
    bool kept;    // bytes of this packet have been held
    bool peeking; // `stream` is borrowed; see stream_peek
    bool early;   // every sighting is SEEN_EARLY, and nothing is undecided or "other"
};

// How much of a message there is to judge.
enum sighting {
    SEEN_FIRST,
    SEEN_AGAIN,      // it has been reported and counted
    SEEN_UNFINISHED, // it lacks its empty line, but some servers would answer it
    SEEN_EARLY,      // there may be no later chance, but only a drop counts
};

DEVICE bool reader_dropped(const struct stream_reader *reader) {
    return reader->call.packet->outcome.verdict;
}

DEVICE struct reasm_buffer *reader_reasm(const struct stream_reader *reader) {
    return &reader->call.flow->reasm;
}

// The held bytes from `seq` up to the next gap.
DEVICE struct text reader_run(const struct stream_reader *reader, u32 seq) {
    return reasm_run(&reader->user, reader_reasm(reader), seq);
}

// For the filters of that kind, or for all if it is unknown.
DEVICE void reader_undecided(struct stream_reader *reader, u32 kind, enum undecided_cause cause,
                             bool lasting) {
    if (!reader->early)
        filters_undecided(&reader->call, reader->pipeline->stream_filters[kind], cause, lasting);
}

// The filters to which payload of that kind is "other". A dry run vouches for none that enforces.
DEVICE u32 filters_that_find_other(const struct pipeline *pipeline, u32 kind) {
    u32 own = kind ? pipeline->stream_filters[kind] : 0;
    if (own & pipeline->enforces)
        return 0;
    return pipeline->stream_filters[MESSAGE_UNKNOWN] & (own ? pipeline->enforces : ~0U);
}

// A stream that is being searched may yet bring a message, so only its packet is dropped.
DEVICE_CALL void reader_other(struct stream_reader *reader, u32 kind) {
    // Under a fork, the same bytes may be a body.
    bool exempt = reader->stream->exempt || reader->stream->fork_count || reader->early;
    u32 bits = exempt ? 0 : filters_that_find_other(reader->pipeline, kind);
    while (filters_next(&reader->call, &bits)) {
        if (!action_drops(filter_of(&reader->call)->on_other))
            continue;
        if (reader->stream->mode == STREAM_SEARCHING)
            stage_drop(&reader->call, REASON_OTHER);
        else
            filter_block(&reader->call, ACTION_DROP, REASON_OTHER, 0);
    }
}

// Returns false if the outcome hangs on bytes that are missing.
DEVICE_CALL bool reader_apply_rules(struct stream_reader *reader, const struct fields *fields,
                                    u32 sighting) {
    const struct stage_call *call = &reader->call;
    const struct program *program = call->context->program;
    struct rule_scan scan = rule_scan_start(call, sighting == SEEN_AGAIN || sighting == SEEN_EARLY);
    scan.early = sighting == SEEN_EARLY;
    const struct rule *rule = filter_rule(call, 0);
    for (u32 i = 0, count = filter_of(call)->rules.count; i < count && !scan.rule; i++, rule++) {
        if (!rule->match || rule_matches_packet(call, rule))
            rule_scan_take(&scan, call, i, rule_fit(program, rule, fields));
    }
    return rule_scan_apply(scan, call);
}

// Whether the filter's verdict hangs on a field that servers would read differently.
DEVICE_CALL bool reader_hangs_on_doubt(const struct stream_reader *reader,
                                       const struct fields *fields) {
    const struct stage_call *call = &reader->call;
    const struct filter *filter = filter_of(call);
    u32 outcomes = 0; // a bit for passing, and one for dropping
    for (u32 i = 0; i < filter->rules.count; i++) {
        const struct rule *rule = filter_rule(call, i);
        if (rule->action == ACTION_COUNT || !rule->enforce || !rule_matches_packet(call, rule))
            continue;
        u32 fit = rule_fit_in_doubt(call->context->program, rule, fields);
        outcomes |= (fit != FIT_NO) << action_drops(rule->action);
        if (fit == FIT_YES)
            return outcomes == 3;
    }
    return (outcomes | 1U << action_drops(filter->default_action)) == 3;
}

DEVICE bool reader_is_ambiguous(const struct stream_reader *reader, const struct fields *fields) {
    return reader->message.extent.ambiguous || ((fields->host_unclear || fields->has_odd_lines) &&
                                                reader_hangs_on_doubt(reader, fields));
}

// A drop that the visible bytes warrant stands even where the rest cannot be judged.
DEVICE void reader_ask_filter(struct stream_reader *reader, const struct fields *fields,
                              u32 sighting, bool over_limit) {
    const struct stage_call *call = &reader->call;
    bool certain = reader_apply_rules(reader, fields, sighting);
    if (fields->other_host.bytes && !reader_dropped(reader)) {
        struct fields other = *fields;
        other.host = name_of_host(fields->other_host);
        reader_apply_rules(reader, &other, sighting == SEEN_EARLY ? SEEN_EARLY : SEEN_AGAIN);
    }
    if (reader_dropped(reader) || sighting == SEEN_AGAIN || sighting == SEEN_EARLY)
        return;
    if (over_limit || reader->message.extent.length > filter_of(call)->max_head)
        filter_undecided(call, CAUSE_TOO_LONG, true);
    else if (reader_is_ambiguous(reader, fields))
        filter_undecided(call, CAUSE_AMBIGUOUS, true);
    else if (!certain && sighting == SEEN_UNFINISHED)
        filter_undecided(call, CAUSE_INCOMPLETE, true);
}

DEVICE void reader_report(const struct stream_reader *reader) {
    const struct stage_call *call = &reader->call;
    const struct program *program = call->context->program;
    const struct stage *stages = PROGRAM_AT(program, struct stage, reader->pipeline->stages.offset);
    const struct message *message = &reader->message;
    for (u32 bits = reader->pipeline->stream_filters[message->kind]; bits; bits &= bits - 1)
        stage_count(
            call,
            PROGRAM_AT(program, struct filter, stages[lowest_bit(bits)].options)->seen_counter);
    if (!call->context->taps->note_room)
        return;
    struct text fields[NOTE_FIELDS] = {{NULL, 0}};
    enum note_kind kind = message_note(message, fields);
    if (kind)
        note_add(call->context->taps, call->packet, kind, fields);
}

// A path from earlier segments, or one that is read in two ways, may need more room than the
// packet's own.
DEVICE bool reader_normalise(struct stream_reader *reader, struct fields *fields,
                             struct buffer_ref *ref) {
    struct text path = fields->path;
    u32 traits = http_path_traits(path);
    if (!traits)
        return true;
    u32 bytes = traits & PATH_HAS_PARAMETERS ? 2 * path.length : path.length;
    bool fits = bytes <= reader->call.packet->length;
    if (!fits && !buffer_alloc(&reader->user, bytes, true, ref))
        return false;
    u8 *room = fits ? stage_scratch(&reader->call) : buffer_data(&reader->user, *ref);
    fields->path = http_normalise_path(path, false, room);
    if (traits & PATH_HAS_PARAMETERS)
        fields->bare_path = http_normalise_path(path, true, room + path.length);
    return true;
}

// Judges `reading->message`, which surely is one. Once a message has doomed the packet, the rest
// are still reported.
DEVICE_CALL void reader_judge(struct stream_reader *reader, u32 sighting, bool over_limit) {
    const struct message *message = &reader->message;

    u32 bits = reader->pipeline->stream_filters[message->kind];
    sighting = reader->early ? (u32)SEEN_EARLY : sighting;
    if (sighting == SEEN_EARLY)
        bits &= reader_dropped(reader) ? 0 : reader->pipeline->enforces;
    else
        reader->judged = true;
    if (!bits)
        return;
    if (sighting == SEEN_FIRST)
        reader_report(reader);
    struct fields fields = message_fields(message);
    struct buffer_ref ref = {0};
    if (!reader_normalise(reader, &fields, &ref))
        reader_undecided(reader, message->kind, CAUSE_NO_BUFFER, true);
    while (filters_next(&reader->call, &bits))
        reader_ask_filter(reader, &fields, sighting, over_limit);
    if ((sighting == SEEN_UNFINISHED || sighting == SEEN_EARLY) && reader_dropped(reader))
        reader_report(reader);
    buffer_unlock(&reader->user, &ref, BUFFER_FREE);
}

// Judges a message that is not whole, as far as its bytes go.
DEVICE_CALL void reader_judge_part(struct stream_reader *reader, struct text text, u32 sighting) {
    text = text_from(text, http_lead_bytes(text));
    if (!text.length || reader_dropped(reader))
        return;
    text.length = min_u32(text.length, STREAM_WINDOW_BYTES);
    message_read(text, &reader->message);
    if (reader->message.likeness == LIKE_SURELY)
        reader_judge(reader, sighting, false);
}
