// Judges the HTTP requests that start at the beginning of a TCP segment or follow one another in
// it.
#pragma once

#include "kernels/stages/http_rules.h"
#include "kernels/stages/stage.h"

struct http_filter_options {
    struct table rules;
    u32 default_action, on_undecided;
    u32 request_counter, undecided_counter;
};

DEVICE void http_filter_undecided(const struct stage_call *call, enum reason reason) {
    const struct http_filter_options *options = STAGE_OPTIONS(call, struct http_filter_options);
    stage_count(call, options->undecided_counter);
    bool cut_by_capture = reason == REASON_UNDECIDED_INCOMPLETE && packet_truncated(call->packet);
    if (options->on_undecided == ACTION_DROP && !cut_by_capture)
        stage_drop(call, reason);
}

// A rule that may fit leaves the request undecided only if it would have changed the outcome.
// A drop that the visible bytes already warrant stands even in an ambiguous head.
DEVICE void http_filter_conclude(const struct stage_call *call, const struct http_request *request,
                                 u32 action, u32 rule, u32 possible_actions) {
    if (possible_actions & ~(1U << action))
        http_filter_undecided(call, REASON_UNDECIDED_INCOMPLETE);
    else if (action == ACTION_DROP)
        stage_decide_by_rule(call, VERDICT_DROP, rule ? REASON_RULE : REASON_DEFAULT, rule, true);
    else if (request->head.ambiguous)
        http_filter_undecided(call, REASON_UNDECIDED_AMBIGUOUS);
}

DEVICE void http_filter_judge(const struct stage_call *call, const struct http_request *request) {
    const struct program *program = call->context->program;
    const struct http_filter_options *options = STAGE_OPTIONS(call, struct http_filter_options);
    const struct http_rule *rules = PROGRAM_AT(program, struct http_rule, options->rules.offset);
    u32 possible_actions = 0;
    u32 action = options->default_action;
    u32 deciding_rule = 0;
    for (u32 i = 0; i < options->rules.count && !deciding_rule; i++) {
        const struct http_rule *rule = &rules[i];
        if (!match_holds(program, rule->match, call->packet->data, &call->packet->headers))
            continue;
        u32 fit = http_rule_fit(program, rule, request);
        bool decides = rule->enforce && rule->action != ACTION_COUNT;
        if (fit == FIT_MAYBE && decides)
            possible_actions |= 1U << rule->action;
        if (fit != FIT_YES)
            continue;
        stage_count(call, rule->counter);
        if (decides) {
            action = rule->action;
            deciding_rule = i + 1;
        } else if (rule->action == ACTION_DROP) {
            stage_decide_by_rule(call, VERDICT_DROP, REASON_RULE, i + 1, false);
        }
    }
    http_filter_conclude(call, request, action, deciding_rule, possible_actions);
}

// Once a request has doomed the packet, the rest are still listed, but not judged.
DEVICE_CALL void http_filter_requests(struct stage_call call, struct text rest) {
    const struct http_filter_options *options = STAGE_OPTIONS(&call, struct http_filter_options);
    struct packet *packet = call.packet;
    bool notes = events_wanted(call.context->events) && !packet->requests_noted;
    packet->requests_noted = true;
    struct http_request request;
    while (http_read_head(rest, &request.head)) {
        const struct http_head *head = &request.head;
        stage_count(&call, options->request_counter);
        if (notes && head->target.bytes) {
            struct text fields[NOTE_FIELDS] = {head->method, head->host, head->target};
            events_note(call.context->events, packet, NOTE_HTTP_REQUEST, fields);
        }
        if (!packet->outcome.verdict) {
            http_request_resolve(&request, stage_scratch(&call));
            http_filter_judge(&call, &request);
        }
        if (!head->length || head->chunked || head->body_length >= rest.length - head->length)
            return;
        rest = text_from(rest, head->length + (u32)head->body_length);
    }
}

DEVICE void http_filter_run(const struct stage_call *call) {
    const struct packet *packet = call->packet;
    const struct headers *headers = &packet->headers;
    if (!team_leads(call->team) || headers->protocol != PROTOCOL_TCP)
        return;
    u32 end = min_u32(headers->end, packet->length);
    if (headers->flags & IS_FRAGMENT) {
        http_filter_undecided(call, REASON_UNDECIDED_FRAGMENT);
    } else if (headers->flags & HAS_L4_HEADER && headers->payload < end) {
        http_filter_requests(*call,
                             text_of(packet->data + headers->payload, end - headers->payload));
    }
}
