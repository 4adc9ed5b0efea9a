// The state of reading one packet's part of a stream, and how what it finds reaches the filters.
#pragma once

#include "kernels/stages/http_rules.h"
#include "kernels/stages/tls_rules.h"
#include "kernels/text/message.h"

struct reading {
    struct stage_call call; // its stage is the filter that was last asked
    FAR(const struct pipeline) pipeline;
    NEAR(struct stream) stream;
    struct holder holder;
    struct message message;
    bool holds_start; // the held bytes of a stream being searched may begin a message
    bool judged;      // a message of this packet has been
};

// How much of a message there is to judge.
enum sighting {
    SEEN_FIRST,
    SEEN_AGAIN,      // it has been reported and counted
    SEEN_UNFINISHED, // it lacks its empty line, but some servers would answer it
};

DEVICE bool reading_dropped(const struct reading *reading) {
    return reading->call.packet->outcome.verdict;
}

// Turns to the next of the filters in `*bits`, unless one has dropped the packet.
DEVICE bool reading_next_filter(struct reading *reading, u32 *bits) {
    if (!*bits || reading_dropped(reading))
        return false;
    u32 index = lowest_bit(*bits);
    *bits &= *bits - 1;
    reading->call.stage =
        PROGRAM_AT(reading->call.context->program, struct stage, reading->pipeline->stages.offset) +
        index;
    reading->call.number = index + 1;
    return true;
}

// For the filters of that kind, or for all if it is unknown.
DEVICE_CALL void reading_undecided(struct reading *reading, u32 kind, enum reason reason,
                                   bool lasting) {
    for (u32 bits = reading->pipeline->stream_filters[kind]; reading_next_filter(reading, &bits);)
        filter_undecided(&reading->call, reason, lasting);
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
    u32 bits = reading->stream->excused ? 0 : filters_that_find_other(reading->pipeline, kind);
    while (reading_next_filter(reading, &bits)) {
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
                                     bool again) {
    const struct stage_call *call = &reading->call;
    const struct program *program = call->context->program;
    struct judgement judgement = judgement_start(call, again);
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

// A drop that the visible bytes warrant stands even where the rest cannot be judged.
DEVICE void reading_ask_filter(struct reading *reading, const struct http_request *request,
                               u32 sighting, bool over_limit) {
    const struct stage_call *call = &reading->call;
    const struct message *message = &reading->message;
    bool certain = reading_apply_rules(reading, request, sighting == SEEN_AGAIN);
    if (request && request->head->other_host.bytes && !reading_dropped(reading)) {
        struct http_request other = *request;
        other.host = name_of_host(request->head->other_host);
        reading_apply_rules(reading, &other, true);
    }
    if (reading_dropped(reading) || sighting == SEEN_AGAIN)
        return;
    if (over_limit || message->length > filter_of(call)->max_head)
        filter_undecided(call, REASON_UNDECIDED_TOO_LONG, true);
    else if (message_is_ambiguous(message))
        filter_undecided(call, REASON_UNDECIDED_AMBIGUOUS, true);
    else if (!certain && sighting == SEEN_UNFINISHED)
        filter_undecided(call, REASON_UNDECIDED_INCOMPLETE, true);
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

// A path from earlier segments may need more room than the packet's own.
DEVICE bool reading_normalise(struct reading *reading, struct text *path, struct lease *lease) {
    const struct holder *holder = &reading->holder;
    if (!path->bytes || http_path_is_normal(*path))
        return true;
    bool fits = path->length <= reading->call.packet->length;
    if (!fits && !lease_take(holder->pools, path->length, holder->seed, holder->now_s, lease))
        return false;
    *path = http_normalise_path(*path, fits ? stage_scratch(&reading->call)
                                            : lease_bytes(holder->pools, *lease));
    return true;
}

// Judges `reading->message`, which surely is one. Once a message has doomed the packet, the rest
// are still reported.
DEVICE_CALL void reading_judge(struct reading *reading, u32 sighting, bool over_limit) {
    const struct message *message = &reading->message;
    bool http = message->kind == MESSAGE_HTTP;
    u32 bits = reading->pipeline->stream_filters[message->kind];
    reading->judged = true;
    if (!bits)
        return;
    if (sighting == SEEN_FIRST)
        reading_report(reading);
    struct http_request request = {NULL, {NULL, 0}, {NULL, 0}};
    struct lease lease = {0, 0, 0};
    if (http)
        request = http_request_of(&message->head);
    if (!reading_normalise(reading, &request.path, &lease))
        reading_undecided(reading, MESSAGE_HTTP, REASON_TABLE_FULL, true);
    while (reading_next_filter(reading, &bits))
        reading_ask_filter(reading, http ? &request : NULL, sighting, over_limit);
    if (sighting == SEEN_UNFINISHED && reading_dropped(reading))
        reading_report(reading);
    if (lease.word)
        lease_set(reading->holder.pools, &lease, LEASE_FREE);
}
