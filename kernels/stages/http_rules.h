// Whether an http_filter rule fits a request. A head may be cut short, so "maybe" is an answer.
#pragma once

#include "kernels/match.h"
#include "kernels/text/http_head.h"
#include "kernels/text/http_target.h"
#include "kernels/text/name_set.h"

struct header_condition {
    struct table name;
    struct table patterns;
};

// A table with offset 0 sets no condition; any other with no items matches nothing.
struct http_rule {
    u32 match;
    struct table methods, hosts, paths, headers;
    u32 action;
    u32 enforce;
    u32 counter;
};

// Ordered so that the lesser of two answers is their conjunction.
enum fit { FIT_NO, FIT_MAYBE, FIT_YES };

// What the rules see. The host and the path are absent if the head lacks them, so far.
struct http_request {
    struct http_head head;
    struct text host, path;
};

DEVICE void http_request_resolve(struct http_request *request, u8 *scratch) {
    const struct http_head *head = &request->head;
    struct text host = head->host;
    request->path = head->target;
    if (head->target.bytes) {
        struct http_target target = http_split_target(head->method, head->target);
        if (target.authority.bytes) // RFC 9112 section 3.2.2: it overrides the header
            host = target.authority;
        request->path = http_path_is_normal(target.path)
                            ? target.path
                            : http_normalise_path(target.path, scratch);
    }
    request->host = host.bytes ? name_of_host(host) : host;
}

DEVICE u32 fit_if(bool holds) {
    return holds ? FIT_YES : FIT_NO;
}

DEVICE u32 http_fit_of_missing(const struct http_request *request) {
    return request->head.length ? FIT_NO : FIT_MAYBE;
}

DEVICE u32 http_header_fit(const struct program *program, const struct header_condition *condition,
                           const struct http_request *request) {
    struct text rest = request->head.fields;
    struct text line;
    while (http_take_line(&rest, &line)) {
        struct text name;
        struct text value;
        http_split_field(line, &name, &value);
        if (value.bytes && text_equal_nocase(name, program_text(program, condition->name)) &&
            patterns_match(program, condition->patterns, value))
            return FIT_YES;
    }
    return http_fit_of_missing(request);
}

// The rule's `match` keys are the caller's to test.
DEVICE u32 http_rule_fit(const struct program *program, const struct http_rule *rule,
                         const struct http_request *request) {
    u32 fit = FIT_YES;
    if (rule->methods.offset)
        fit = fit_if(words_contain_nocase(program, rule->methods, request->head.method));
    if (fit && rule->paths.offset)
        fit = request->path.bytes ? fit_if(patterns_match(program, rule->paths, request->path))
                                  : http_fit_of_missing(request);
    if (fit && rule->hosts.offset)
        fit = min_u32(fit, request->host.bytes
                               ? fit_if(name_set_contains(program, rule->hosts, request->host))
                               : http_fit_of_missing(request));
    const struct header_condition *headers =
        PROGRAM_AT(program, struct header_condition, rule->headers.offset);
    for (u32 i = 0; fit && i < rule->headers.count; i++)
        fit = min_u32(fit, http_header_fit(program, &headers[i], request));
    return fit;
}
