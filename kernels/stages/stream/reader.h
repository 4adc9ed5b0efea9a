// The state of reading one packet's part of a stream, and how what it finds reaches the filters.
#pragma once

#include "kernels/proto/protocols.h"
#include "kernels/rules/conditions.h"
#include "kernels/rules/undecided.h"
#include "kernels/stages/tls_rules.h"

struct reading {
    struct stage_call call; // its stage is the filter that was last asked
    GLOBAL(const struct pipeline) pipeline;
    SHARED(struct stream) stream;
    struct lessee lessee;
    struct message message;
    bool judged;   // a message of this packet has been
    bool kept;     // bytes of this packet have been held
    bool glancing; // `stream` is borrowed; see stream_glance
    bool early;    // every sighting is SEEN_EARLY, and nothing is undecided or "other"
};

// How much of a message there is to judge.
enum sighting {
    SEEN_FIRST,
    SEEN_AGAIN,      // it has been reported and counted
    SEEN_UNFINISHED, // it lacks its empty line, but some servers would answer it
    SEEN_EARLY,      // there may be no later chance, but only a drop counts
};

DEVICE bool reading_dropped(const struct reading *reading) {
    return reading->call.packet->outcome.verdict;
}

DEVICE struct held *reading_held(const struct reading *reading) {
    return &reading->call.flow->held;
}

// The held bytes from `seq` up to the next gap.
DEVICE struct text reading_run(const struct reading *reading, u32 seq) {
    return held_run(&reading->lessee, reading_held(reading), seq);
}

// For the filters of that kind, or for all if it is unknown.
DEVICE void reading_undecided(struct reading *reading, u32 kind, enum undecided_cause cause,
                              bool lasting) {
    if (!reading->early)
        filters_undecided(&reading->call, reading->pipeline->stream_filters[kind], cause, lasting);
}

// The filters to which payload of that kind is "other". A dry run vouches for none that enforces.
DEVICE u32 filters_that_find_other(const struct pipeline *pipeline, u32 kind) {
    u32 own = kind ? pipeline->stream_filters[kind] : 0;
    if (own & pipeline->enforces)
        return 0;
    return pipeline->stream_filters[MESSAGE_UNKNOWN] & (own ? pipeline->enforces : ~0U);
}

// A stream that is being searched may yet bring a message, so only its packet is dropped.
DEVICE_CALL void reading_other(struct reading *reading, u32 kind) {
    // Under a fork, the same bytes may be a body.
    bool excused = reading->stream->excused || reading->stream->fork_count || reading->early;
    u32 bits = excused ? 0 : filters_that_find_other(reading->pipeline, kind);
    while (filters_next(&reading->call, &bits)) {
        if (!action_drops(filter_of(&reading->call)->on_other))
            continue;
        if (reading->stream->mode == STREAM_SEARCHING)
            stage_drop(&reading->call, REASON_OTHER);
        else
            filter_block(&reading->call, ACTION_DROP, REASON_OTHER, 0);
    }
}

// Returns false if the outcome hangs on bytes that are missing. `request` is NULL for TLS.
DEVICE_CALL bool reading_apply_rules(struct reading *reading, const struct http_request *request,
                                     u32 sighting) {
    const struct stage_call *call = &reading->call;
    const struct program *program = call->context->program;
    struct judgement judgement =
        judgement_start(call, sighting == SEEN_AGAIN || sighting == SEEN_EARLY);
    judgement.early = sighting == SEEN_EARLY;
    const struct rule *rule = filter_rule(call, 0);
    for (u32 i = 0, count = filter_of(call)->rules.count; i < count && !judgement.rule;
         i++, rule++) {
        if (!rule->match || rule_matches_packet(call, rule))
            judgement_take(&judgement, call, i,
                           request ? http_rule_fit(program, rule, request)
                                   : tls_rule_fit(program, rule, &reading->message.hello));
    }
    return judgement_apply(judgement, call);
}

// Whether the filter's verdict hangs on a field that servers would read differently.
DEVICE_CALL bool reading_hangs_on_doubt(const struct reading *reading,
                                        const struct http_request *request) {
    const struct stage_call *call = &reading->call;
    const struct filter *filter = filter_of(call);
    u32 outcomes = 0; // a bit for passing, and one for dropping
    for (u32 i = 0; i < filter->rules.count; i++) {
        const struct rule *rule = filter_rule(call, i);
        if (rule->action == ACTION_COUNT || !rule->enforce || !rule_matches_packet(call, rule))
            continue;
        u32 fit = http_rule_fit_in_doubt(call->context->program, rule, request);
        outcomes |= (fit != FIT_NO) << action_drops(rule->action);
        if (fit == FIT_YES)
            return outcomes == 3;
    }
    return (outcomes | 1U << action_drops(filter->default_action)) == 3;
}

DEVICE bool reading_is_ambiguous(const struct reading *reading,
                                 const struct http_request *request) {
    return message_is_ambiguous(&reading->message) ||
           (request && (request->head->host_unclear || request->head->has_odd_lines) &&
            reading_hangs_on_doubt(reading, request));
}

// A drop that the visible bytes warrant stands even where the rest cannot be judged.
DEVICE void reading_ask_filter(struct reading *reading, const struct http_request *request,
                               u32 sighting, bool over_limit) {
    const struct stage_call *call = &reading->call;
    bool certain = reading_apply_rules(reading, request, sighting);
    if (request && request->head->other_host.bytes && !reading_dropped(reading)) {
        struct http_request other = *request;
        other.host = name_of_host(request->head->other_host);
        reading_apply_rules(reading, &other, sighting == SEEN_EARLY ? SEEN_EARLY : SEEN_AGAIN);
    }
    if (reading_dropped(reading) || sighting == SEEN_AGAIN || sighting == SEEN_EARLY)
        return;
    if (over_limit || reading->message.length > filter_of(call)->max_head)
        filter_undecided(call, CAUSE_TOO_LONG, true);
    else if (reading_is_ambiguous(reading, request))
        filter_undecided(call, CAUSE_AMBIGUOUS, true);
    else if (!certain && sighting == SEEN_UNFINISHED)
        filter_undecided(call, CAUSE_INCOMPLETE, true);
}

DEVICE void reading_report(const struct reading *reading) {
    const struct stage_call *call = &reading->call;
    const struct program *program = call->context->program;
    const struct stage *stages =
        PROGRAM_AT(program, struct stage, reading->pipeline->stages.offset);
    const struct message *message = &reading->message;
    for (u32 bits = reading->pipeline->stream_filters[message->kind]; bits; bits &= bits - 1)
        stage_count(
            call,
            PROGRAM_AT(program, struct filter, stages[lowest_bit(bits)].options)->seen_counter);
    if (!call->context->events->note_room)
        return;
    if (message->kind == MESSAGE_HTTP && message->head.target.bytes) {
        struct text fields[NOTE_FIELDS] = {message->head.method, message->head.host,
                                           message->head.target};
        events_note(call->context->events, call->packet, NOTE_HTTP_REQUEST, fields);
    } else if (message->kind == MESSAGE_TLS && message->hello.has_name) {
        struct text fields[NOTE_FIELDS] = {
            {message->hello.name, message->hello.name_length}, {NULL, 0}, {NULL, 0}};
        events_note(call->context->events, call->packet, NOTE_SERVER_NAME, fields);
    }
}

// A path from earlier segments, or one that is read in two ways, may need more room than the
// packet's own.
DEVICE bool reading_normalise(struct reading *reading, struct http_request *request,
                              struct lease *lease) {
    struct text path = request->path;
    u32 traits = http_path_traits(path);
    if (!traits)
        return true;
    u32 bytes = traits & PATH_HAS_PARAMETERS ? 2 * path.length : path.length;
    bool fits = bytes <= reading->call.packet->length;
    if (!fits && !lease_take(&reading->lessee, bytes, true, lease))
        return false;
    u8 *room = fits ? stage_scratch(&reading->call) : lease_bytes(&reading->lessee, *lease);
    request->path = http_normalise_path(path, false, room);
    if (traits & PATH_HAS_PARAMETERS)
        request->bare_path = http_normalise_path(path, true, room + path.length);
    return true;
}

// Judges `reading->message`, which surely is one. Once a message has doomed the packet, the rest
// are still reported.
DEVICE_CALL void reading_judge(struct reading *reading, u32 sighting, bool over_limit) {
    const struct message *message = &reading->message;
    bool http = message->kind == MESSAGE_HTTP;
    u32 bits = reading->pipeline->stream_filters[message->kind];
    sighting = reading->early ? (u32)SEEN_EARLY : sighting;
    if (sighting == SEEN_EARLY)
        bits &= reading_dropped(reading) ? 0 : reading->pipeline->enforces;
    else
        reading->judged = true;
    if (!bits)
        return;
    if (sighting == SEEN_FIRST)
        reading_report(reading);
    struct http_request request = {NULL, {NULL, 0}, {NULL, 0}, {NULL, 0}};
    struct lease lease = {0, 0, 0};
    if (http)
        request = http_request_of(&message->head);
    if (!reading_normalise(reading, &request, &lease))
        reading_undecided(reading, MESSAGE_HTTP, CAUSE_NO_BUFFER, true);
    while (filters_next(&reading->call, &bits))
        reading_ask_filter(reading, http ? &request : NULL, sighting, over_limit);
    if ((sighting == SEEN_UNFINISHED || sighting == SEEN_EARLY) && reading_dropped(reading))
        reading_report(reading);
    lease_close(&reading->lessee, &lease, LEASE_FREE);
}

// Judges a message that is not whole, as far as its bytes go.
DEVICE_CALL void reading_judge_part(struct reading *reading, struct text text, u32 sighting) {
    text = text_from(text, message_lead_bytes(text));
    if (!text.length || reading_dropped(reading))
        return;
    text.length = min_u32(text.length, STREAM_WINDOW_BYTES);
    message_read(text, &reading->message);
    if (reading->message.likeness == LIKE_SURELY)
        reading_judge(reading, sighting, false);
}
