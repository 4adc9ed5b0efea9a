// Whether an http_filter rule fits a request.
#pragma once

#include "kernels/proto/http_head.h"
#include "kernels/proto/http_target.h"
#include "kernels/rules/filter.h"
#include "kernels/search/name_set.h"

struct header_condition {
    struct table name;
    struct table patterns;
};

// A table with offset 0 sets no condition; any other with no items matches nothing.
struct conditions {
    struct table methods, hosts, paths, headers;
    struct table bare_paths; // the patterns for a path whose parameters have been cut
    u32 nocase;
};

// What the rules see. The host and the path are absent if the head lacks them, so far.
struct http_request {
    const struct http_head *head;
    struct text host, path;
    struct text bare_path; // without its parameters; absent unless it has some
};

// The path is still to be normalised.
DEVICE struct http_request http_request_of(const struct http_head *head) {
    struct http_request request = {head, head->host, head->target, {NULL, 0}};
    if (head->target.bytes) {
        struct http_target target = http_split_target(head->method, head->target);
        if (target.authority.bytes) // RFC 9112 section 3.2.2: it overrides the header
            request.host = target.authority;
        request.path = target.path;
    }
    if (request.host.bytes)
        request.host = name_of_host(request.host);
    return request;
}

DEVICE u32 http_fit_of_missing(const struct http_request *request) {
    return request->head->length ? FIT_NO : FIT_MAYBE;
}

DEVICE u32 http_header_fit(const struct program *program, const struct header_condition *condition,
                           const struct http_request *request, bool nocase) {
    struct text name = program_text(program, condition->name);
    struct text rest = request->head->fields;
    struct text line;
    while (http_take_line(&rest, &line))
        if (line.length > name.length && line.bytes[name.length] == ':' &&
            text_equal_nocase(text_before(line, name.length), name) &&
            patterns_match(program, condition->patterns,
                           text_trim(text_from(line, name.length + 1)), nocase))
            return FIT_YES;

    return http_fit_of_missing(request);
}

// Which way the server reads a path with parameters is unknown. So a rule that passes must fit both
// ways, and any other either.
DEVICE bool http_path_fits(const struct program *program, const struct rule *rule,
                           const struct conditions *conditions,
                           const struct http_request *request) {
    bool fits = patterns_match(program, conditions->paths, request->path, conditions->nocase);
    if (!request->bare_path.bytes || fits != (rule->action == ACTION_PASS))
        return fits;
    return patterns_match(program, conditions->bare_paths, request->bare_path, conditions->nocase);
}

// The rule's `match` keys are the caller's to test.
DEVICE u32 http_rule_fit(const struct program *program, const struct rule *rule,
                         const struct http_request *request) {
    struct conditions conditions = *PROGRAM_AT(program, struct conditions, rule->conditions);
    u32 fit = FIT_YES;
    if (conditions.methods.offset)
        fit = fit_if(words_contain_nocase(program, conditions.methods, request->head->method));
    if (fit && conditions.paths.offset)
        fit = request->path.bytes ? fit_if(http_path_fits(program, rule, &conditions, request))
                                  : http_fit_of_missing(request);
    if (fit && conditions.hosts.offset)
        fit = min_u32(fit, request->host.bytes
                               ? fit_if(name_set_contains(program, conditions.hosts, request->host))
                               : http_fit_of_missing(request));
    const struct header_condition *headers =
        PROGRAM_AT(program, struct header_condition, conditions.headers.offset);
    for (u32 i = 0; fit && i < conditions.headers.count; i++)
        fit = min_u32(fit, http_header_fit(program, &headers[i], request, conditions.nocase));
    return fit;
}

// FIT_MAYBE if the rule hangs on a field that servers would read differently.
DEVICE u32 http_rule_fit_in_doubt(const struct program *program, const struct rule *rule,
                                  const struct http_request *request) {
    const struct conditions *conditions = PROGRAM_AT(program, struct conditions, rule->conditions);
    if ((conditions->methods.offset &&
         !words_contain_nocase(program, conditions->methods, request->head->method)) ||
        (conditions->paths.offset && request->path.bytes &&
         !http_path_fits(program, rule, conditions, request)))
        return FIT_NO;
    bool unclear = conditions->hosts.offset && request->head->host_unclear;
    bool fits =
        !conditions->hosts.offset || unclear ||
        (request->host.bytes && name_set_contains(program, conditions->hosts, request->host));
    const struct header_condition *headers =
        PROGRAM_AT(program, struct header_condition, conditions->headers.offset);
    for (u32 i = 0; fits && i < conditions->headers.count; i++) {
        if (http_field_is_unclear(request->head, program_text(program, headers[i].name)))
            unclear = true;
        else
            fits = http_header_fit(program, &headers[i], request, conditions->nocase) == FIT_YES;
    }
    return fits && unclear ? (u32)FIT_MAYBE : fit_if(fits);
}
