// Lets a stage attach a note to a packet's event, such as the request that it found.
#pragma once

#include "kernels/observe/taps.h"
#include "kernels/util/text.h"

// Returns whether there was room. A packet's notes are linked from the last to the first.
DEVICE_CALL bool note_add(struct taps *taps, struct packet *packet, enum note_kind kind,
                          const struct text *fields) {
    struct note note = {.previous = packet->last_note, .kind = (u16)kind};
    for (u32 i = 0; i < NOTE_FIELDS; i++) {
        u32 length = min_u32(fields[i].length, NOTE_FIELD_MAX_BYTES);
        note.lengths[i] = fields[i].bytes ? length : (u32)NOTE_FIELD_ABSENT;
    }
    u32 size = note_vectors(&note) * VEC16_BYTES;
    u32 at = block_atomic_add(&taps->note_bytes, size);
    if (at + size > taps->note_room) {
        packet->notes_lost = true;
        return false;
    }
    packet->last_note = at;
    packet->note_count++;
    u8 *next = taps->notes + at;
    bytes_copy(next, &note, sizeof note);
    next += sizeof note;
    for (u32 i = 0; i < NOTE_FIELDS; i++)
        if (fields[i].bytes)
            next += text_copy(next, text_of(fields[i].bytes, note.lengths[i])).length;
    return true;
}
