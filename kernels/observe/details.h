// Notes that let the audit log say more about a packet. They are left out once their arena is half
// full, so that they never take the room of a hit or a message.
#pragma once

#include "kernels/observe/notes.h"
#include "kernels/proto/http_head.h"

DEVICE_CALL void note_add_detail(const struct note_arenas *arenas, struct packet *packet,
                                 enum note_kind kind, const struct text *fields) {
    u64 used = dev_load_u64(&arenas->used[packet->note_arena % NOTE_ARENAS]);
    if (used >> 32 != packet->note_arena || (u32)used < arenas->room / 2)
        note_add(arenas, packet, kind, fields);
}

DEVICE_CALL void note_cause(const struct note_arenas *arenas, struct packet *packet, u32 stage,
                            enum reason reason, enum cause_table table, u32 cause) {
    struct cause_note note = {
        .stage = (u8)stage, .reason = (u8)reason, .table = (u8)table, .cause = (u8)cause};
    struct text fields[NOTE_FIELDS] = {text_of((const u8 *)&note, sizeof note)};
    note_add_detail(arenas, packet, NOTE_CAUSE, fields);
}

// HTTP/2 has header lines, but no version.
DEVICE_CALL void note_http_head(const struct note_arenas *arenas, struct packet *packet,
                                const struct http_head *head) {
    const u8 *after_target = head->target.bytes + head->target.length;
    struct text fields[NOTE_FIELDS] = {
        head->has_version ? text_of(after_target, (u32)(head->fields.bytes - after_target))
                          : text_of(NULL, 0),
        head->fields, text_from(head->fields, min_u32(head->fields.length, NOTE_FIELD_MAX_BYTES))};
    note_add_detail(arenas, packet, NOTE_HTTP_HEAD, fields);
}

DEVICE_CALL void note_message_was_late(const struct note_arenas *arenas, struct packet *packet) {
    struct text none[NOTE_FIELDS] = {{0}};
    if (packet->note_count)
        note_add_detail(arenas, packet, NOTE_LATE_MESSAGE, none);
}

DEVICE_CALL void note_searched(const struct note_arenas *arenas, struct packet *packet,
                               struct text text) {
    ROLLED
    for (u32 at = 0; at < text.length; at += NOTE_FIELD_MAX_BYTES) {
        struct text fields[NOTE_FIELDS] = {text_from(text, at)};
        note_add_detail(arenas, packet, NOTE_SEARCHED, fields);
    }
}

// The packet must have a note.
DEVICE bool last_note_is_hit_in(const struct note_arenas *arenas, const struct packet *packet,
                                u32 stage) {
    const struct note *note = (const struct note *)(notes_of(arenas, packet) + packet->last_note);
    return note->kind == NOTE_RULE_HIT && ((const struct rule_hit *)(note + 1))->stage == stage;
}
