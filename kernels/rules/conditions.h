// Whether a rule's conditions hold for the fields of a message, whatever its protocol.
#pragma once

#include "kernels/proto/protocols.h"
#include "kernels/rules/filter.h"

struct header_condition {
    struct table name;
    struct table patterns;
};

// A table with offset 0 sets no condition. Any other empty table matches nothing.
struct conditions {
    struct table methods, hosts, paths, headers;
    struct table bare_paths; // the patterns for a path whose parameters have been cut
    u32 types;               // offset of a range_set
    u32 nocase;
};

DEVICE u32 fit_of_missing(const struct fields *fields) {
    return fields->complete ? FIT_NO : FIT_MAYBE;
}

DEVICE u32 header_fit(const struct program *program, const struct header_condition *condition,
                      const struct fields *fields, bool nocase) {
    struct text name = program_text(program, condition->name);
    struct text rest = fields->headers;
    struct text line;
    while (http_take_line(&rest, &line))
        if (line.length > name.length && line.bytes[name.length] == ':' &&
            text_equal_nocase(text_before(line, name.length), name) &&
            patterns_match(program, condition->patterns,
                           text_trim(text_from(line, name.length + 1)), nocase))
            return FIT_YES;
    return fit_of_missing(fields);
}

// A server may or may not cut a path's parameters. So a rule that passes must match both forms of
// the path, and any other rule either form.
DEVICE bool path_fits(const struct program *program, const struct rule *rule,
                      const struct conditions *conditions, const struct fields *fields) {
    bool fits = patterns_match(program, conditions->paths, fields->path, conditions->nocase);
    if (!fields->bare_path.bytes || fits != (rule->action == ACTION_PASS))
        return fits;
    return patterns_match(program, conditions->bare_paths, fields->bare_path, conditions->nocase);
}

// The caller tests the rule's `match` keys.
DEVICE u32 rule_fit(const struct program *program, const struct rule *rule,
                    const struct fields *fields) {
    struct conditions conditions = *PROGRAM_AT(program, struct conditions, rule->conditions);
    u32 fit = FIT_YES;
    if (conditions.methods.offset)
        fit = fit_if(words_contain_nocase(program, conditions.methods, fields->method));
    if (fit && conditions.types)
        fit = fields->type ? fit_if(range_set_contains(program, conditions.types, 0, fields->type))
                           : fit_of_missing(fields);
    if (fit && conditions.paths.offset)
        fit = fields->path.bytes ? fit_if(path_fits(program, rule, &conditions, fields))
                                 : fit_of_missing(fields);
    if (fit && conditions.hosts.offset)
        fit = min_u32(fit, fields->host.bytes
                               ? fit_if(name_set_contains(program, conditions.hosts, fields->host))
                               : fit_of_missing(fields));
    const struct header_condition *headers =
        PROGRAM_AT(program, struct header_condition, conditions.headers.offset);
    for (u32 i = 0; fit && i < conditions.headers.count; i++)
        fit = min_u32(fit, header_fit(program, &headers[i], fields, conditions.nocase));
    return fit;
}

// Like rule_fit, but FIT_MAYBE if the result depends on a field that servers would disagree on.
// It is for a message that no rule has dropped, and that therefore is within the rates that it
// fits.
DEVICE u32 rule_fit_in_doubt(const struct program *program, const struct rule *rule,
                             const struct fields *fields) {
    const struct conditions *conditions = PROGRAM_AT(program, struct conditions, rule->conditions);
    if ((conditions->methods.offset &&
         !words_contain_nocase(program, conditions->methods, fields->method)) ||
        (conditions->paths.offset && fields->path.bytes &&
         !path_fits(program, rule, conditions, fields)))
        return FIT_NO;
    bool unclear = conditions->hosts.offset && fields->host_unclear;
    bool fits = !conditions->hosts.offset || unclear ||
                (fields->host.bytes && name_set_contains(program, conditions->hosts, fields->host));
    const struct header_condition *headers =
        PROGRAM_AT(program, struct header_condition, conditions->headers.offset);
    for (u32 i = 0; fits && i < conditions->headers.count; i++) {
        if (fields->has_odd_lines &&
            http_field_is_unclear(fields->headers, program_text(program, headers[i].name)))
            unclear = true;
        else
            fits = header_fit(program, &headers[i], fields, conditions->nocase) == FIT_YES;
    }
    return fits && unclear ? (u32)FIT_MAYBE : fit_if(fits && !rule->rate);
}
