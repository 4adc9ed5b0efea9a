// The parts of an HTTP request, from its notes.
#pragma once

#include "daemon/observe/noted_event.h"
#include "kernels/proto/http_head.h"
#include "kernels/proto/http_target.h"
#include "kernels/search/name_set.h"

struct noted_request {
    struct text method, target, path;
    struct text authority; // of the target if it has one, or else the Host header
    struct text version;   // empty in HTTP/2, and like the lines if room was short
    struct text lines;
};

static inline struct noted_request noted_request_of(const struct noted_event *noted,
                                                    const struct note *note) {
    struct noted_request request = {.method = note_text(note, 0), .target = note_text(note, 2)};
    struct http_target target = http_split_target(request.method, request.target);
    request.path = target.path;
    request.authority = target.authority.bytes ? target.authority : note_text(note, 1);
    const struct note *head = (const struct note *)note_end(note);
    request.version = request.lines = TEXT("");
    if ((const u8 *)head >= noted->notes_end || head->kind != NOTE_HTTP_HEAD)
        return request;
    struct text rest_of_line = note_text(head, 0);
    if (http_take_line(&rest_of_line, &request.version))
        request.version = text_trim(request.version);
    request.lines = note_text(head, 1);
    request.lines.length += note_text(head, 2).length; // the two pieces adjoin
    return request;
}

// Moves past the next header of that name. Returns false if there is none.
static inline bool take_header(struct text *lines, const char *name, struct text *value) {
    struct text wanted = text_of((const u8 *)name, strlen(name));
    for (struct text line, found; http_take_line(lines, &line);) {
        http_split_field(line, &found, value);
        if (value->bytes && text_equal_nocase(found, wanted)) {
            *value = text_trim(*value);
            return true;
        }
    }
    return false;
}
