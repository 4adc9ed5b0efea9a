// The state of parsing one packet's part of a stream, and how parsed messages reach the filters.
#pragma once

#include "kernels/rules/judge.h"
#include "kernels/rules/undecided.h"

struct stream_reader {
    struct stage_call call; // its `stage` is the filter that was applied last
    GLOBAL(const struct pipeline) pipeline;
    SHARED(struct stream) stream;
    struct pool_user user;
    struct message message;
    u32 decoded_bytes; // of HTTP/2's headers, for this packet
    bool matched;      // rules have been applied to a message of this packet
    bool kept;         // bytes of this packet have been buffered
    bool peeking;      // `stream` holds temporary state; see stream_peek
    bool early;        // every sighting is SEEN_EARLY, and nothing is undecided or "other"
};

// The occasion on which a message is matched against the rules.
enum sighting {
    SEEN_FIRST,
    SEEN_AGAIN,      // a retransmission, already reported and counted
    SEEN_UNFINISHED, // it lacks its empty line, but some servers would answer it
    SEEN_EARLY,      // incomplete, with perhaps no later chance; only a drop counts
};

// Leaves `message` as it is, since that is large and is written before it is read.
DEVICE void reader_begin(struct stream_reader *reader, const struct stage_call *call) {
    reader->call = *call;
    reader->pipeline = pipeline_of(call);
    reader->stream = &call->flow->stream;
    reader->user = pool_user_of(&call->context->engine_state->flows, call->task);
    reader->decoded_bytes = 0;
    reader->matched = reader->kept = reader->peeking = reader->early = false;
}

DEVICE bool reader_dropped(const struct stream_reader *reader) {
    return reader->call.packet->outcome.verdict;
}

DEVICE struct reasm_buffer *reader_reasm(const struct stream_reader *reader) {
    return &reader->call.flow->reasm;
}

// The buffered bytes from `seq` up to the next gap.
DEVICE struct text reader_run(const struct stream_reader *reader, u32 seq) {
    return reasm_run(&reader->user, reader_reasm(reader), seq);
}

// The search that follows must not find again what has been parsed: all before `next`, and so many
// bytes from there on.
DEVICE void reader_lose_position(struct stream_reader *reader, bool exempt, u32 parsed_bytes) {
    if (!reader->peeking && !stage_speculates(&reader->call) && stream_is_followed(reader->stream))
        reasm_forget_before(&reader->user, reader_reasm(reader),
                            reader->stream->next + parsed_bytes);
    stream_lose_position(reader->stream, exempt);
}

// Tells the filters for that kind of message, or all of them for MESSAGE_UNKNOWN.
DEVICE void reader_undecided(struct stream_reader *reader, u32 kind, enum undecided_cause cause,
                             bool permanent) {
    if (!reader->early)
        filters_undecided(&reader->call, reader->pipeline->stream_filters[kind], cause, permanent);
}

// The filters whose `on_other` applies to payload of that kind. A filter for that kind exempts it,
// but one in a dry run does not exempt it from the filters that enforce.
DEVICE u32 filters_that_find_other(const struct pipeline *pipeline, u32 kind) {
    u32 own = kind ? pipeline->stream_filters[kind] : 0;
    if (own & pipeline->enforces)
        return 0;
    return pipeline->stream_filters[MESSAGE_UNKNOWN] & (own ? pipeline->enforces : ~0U);
}

// Applies `on_other`. A stream that is being searched may yet bring a message, so it is not
// blocked, and only its packet is dropped.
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

// Returns false if the outcome depends on bytes that are missing.
DEVICE bool reader_apply_rules(struct stream_reader *reader, const struct fields *fields,
                               u32 sighting) {
    return filter_apply_rules(&reader->call, fields,
                              sighting == SEEN_AGAIN || sighting == SEEN_EARLY,
                              sighting == SEEN_EARLY);
}

// Whether the filter's verdict depends on a field that servers would disagree on.
DEVICE_CALL bool reader_is_ambiguous(const struct stream_reader *reader,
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

// If the visible bytes warrant a drop, it stands even where the rest cannot be inspected.
DEVICE void reader_apply_filter(struct stream_reader *reader, const struct fields *fields,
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
    else if (reader->message.extent.ambiguous || ((fields->host_unclear || fields->has_odd_lines) &&
                                                  reader_is_ambiguous(reader, fields)))
        filter_undecided(call, CAUSE_AMBIGUOUS, true);
    else if (!certain && sighting == SEEN_UNFINISHED)
        filter_undecided(call, CAUSE_INCOMPLETE, true);
}

DEVICE void message_add_notes(const struct stage_call *call, const struct message *message) {
    struct text fields[NOTE_FIELDS] = {{0}};
    enum note_kind kind = message_note(message, fields);
    if (kind)
        note_add(&call->context->notes, call->packet, kind, fields);
    if (kind == NOTE_HTTP_REQUEST && call->context->program->noted_details & DETAIL_HTTP_HEADS)
        note_http_head(&call->context->notes, call->packet, &message->http);
}

DEVICE void reader_report(const struct stream_reader *reader) {
    filters_count_seen(&reader->call, reader->pipeline->stream_filters[reader->message.kind]);
    if (reader->call.packet->watched & WATCH_NOTES)
        message_add_notes(&reader->call, &reader->message);
}

// Normalises the path into the packet's scratch memory, or into a pool buffer if that is too small,
// as for a path that spans segments or has two forms.
DEVICE bool reader_normalise(struct stream_reader *reader, struct fields *fields,
                             struct buffer_ref *ref) {
    struct text path = fields->path;
    u32 traits = http_path_traits(path);
    if (!traits)
        return true;
    u32 bytes = traits & PATH_HAS_PARAMETERS ? 2 * path.length : path.length;
    const struct packet *packet = reader->call.packet;
    bool fits = bytes <= packet->length && !(packet->headers.flags & IS_REASSEMBLED);
    if (!fits && !buffer_alloc(&reader->user, bytes, true, ref))
        return false;
    u8 *room = fits ? stage_scratch(&reader->call) : buffer_data(&reader->user, *ref);
    fields->path = http_normalise_path(path, false, room);
    if (traits & PATH_HAS_PARAMETERS)
        fields->bare_path = http_normalise_path(path, true, room + path.length);
    return true;
}

// Applies the filters to `reader->message`, which is LIKE_SURELY. After one message has dropped the
// packet, its later messages are still reported.
DEVICE_CALL void reader_match(struct stream_reader *reader, u32 sighting, bool over_limit) {
    const struct message *message = &reader->message;
    u32 bits = reader->pipeline->stream_filters[message->kind];
    sighting = reader->early ? (u32)SEEN_EARLY : sighting;
    if (sighting == SEEN_EARLY)
        bits &= reader_dropped(reader) ? 0 : reader->pipeline->enforces;
    else
        reader->matched = true;
    if (!bits)
        return;
    if (sighting == SEEN_FIRST)
        reader_report(reader);
    struct fields fields = message_fields(message);
    struct buffer_ref ref = {0};
    if (!reader_normalise(reader, &fields, &ref))
        reader_undecided(reader, message->kind, CAUSE_NO_BUFFER, true);
    while (filters_next(&reader->call, &bits))
        reader_apply_filter(reader, &fields, sighting, over_limit);
    if ((sighting == SEEN_UNFINISHED || sighting == SEEN_EARLY) && reader_dropped(reader)) {
        reader_report(reader);
        note_message_was_late(&reader->call.context->notes, reader->call.packet);
    }
    buffer_unlock(&reader->user, &ref, BUFFER_FREE);
}

// Applies the filters to an incomplete message, as far as its bytes go.
DEVICE_CALL void reader_match_part(struct stream_reader *reader, struct text text, u32 sighting) {
    text = text_from(text, http_lead_bytes(text));
    if (!text.length || reader_dropped(reader))
        return;
    text.length = min_u32(text.length, STREAM_WINDOW_BYTES);
    message_read(text, &reader->message);
    if (reader->message.likeness == LIKE_SURELY)
        reader_match(reader, sighting, false);
}
