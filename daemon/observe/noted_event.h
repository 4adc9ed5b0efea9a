// An event on the host, with its notes in one piece and in order.
#pragma once

#include "kernels/abi/events.h"
#include "kernels/util/text.h"

struct noted_event {
    const struct event *event;
    const u8 *notes, *notes_end;
};

static inline const u8 *note_end(const struct note *note) {
    return (const u8 *)note + (size_t)note_vectors(note) * VEC16_BYTES;
}

// The first note of that kind after `last`, which may be NULL, or else NULL.
static inline const struct note *note_after(const struct noted_event *noted,
                                            const struct note *last, enum note_kind kind) {
    const u8 *at = last ? note_end(last) : noted->notes;
    for (; at < noted->notes_end; at = note_end((const struct note *)at))
        if (((const struct note *)at)->kind == kind)
            return (const struct note *)at;
    return NULL;
}

// NOLINTBEGIN(bugprone-macro-parentheses): `each` is a name to declare
#define FOR_EACH_NOTE(noted, each, kind) \
    for (const struct note *each = NULL; ((each) = note_after(noted, each, kind));)
// NOLINTEND(bugprone-macro-parentheses)

static inline u32 note_length(const struct note *note, u32 index) {
    return note->lengths[index] == NOTE_FIELD_ABSENT ? 0 : note->lengths[index];
}

// A field that is absent comes back empty.
static inline struct text note_text(const struct note *note, u32 index) {
    const u8 *bytes = (const u8 *)(note + 1);
    for (u32 i = 0; i < index; i++)
        bytes += note_length(note, i);
    return text_of(bytes, note_length(note, index));
}

static inline struct text note_field(const struct note *note, u32 index) {
    return note->lengths[index] == NOTE_FIELD_ABSENT ? (struct text){0} : note_text(note, index);
}

static inline struct rule_hit note_hit(const struct note *note) {
    struct rule_hit hit;
    memcpy(&hit, note + 1, sizeof hit);
    return hit;
}
