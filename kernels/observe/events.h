// What the data plane tells the host about each packet: a record, and notes of any length that
// stages attach to it. A record needs nothing from the frame, whose buffer may be in use again.
#pragma once

#include "gpuwire/device/ring.h"
#include "kernels/net/packet.h"
#include "kernels/util/text.h"

enum { NOTE_FIELDS = 3, NOTE_FIELD_MAX_BYTES = 2048 };

enum note_kind {
    NOTE_HTTP_REQUEST, // method, host, URI
    NOTE_SERVER_NAME,
    NOTE_RULE_HIT, // a struct rule_hit, for the taps alone
};

enum { NOTE_FIELD_ABSENT = 0xffff };

// Followed by the bytes of its fields, and padded to whole vec16s. It may wrap round the end of
// the ring.
struct note {
    u32 previous; // the packet's note before this one
    u16 kind;
    u16 lengths[NOTE_FIELDS];
};

struct rule_hit {
    u32 id;
    u16 rule; // from 1, like the stage
    u8 stage;
    u8 action;
    u8 enforced;
    u8 audited;
};

struct event {
    struct packet packet;
    u8 src[16], dst[16];
    u32 notes_end; // of this batch: the notes of earlier batches lie before it
};

struct event_rings {
    struct ring records; // no slots where events are not wanted
    struct ring notes;   // of bytes; the taps put a batch's worth of near memory here
    u32 record_room;
    u32 note_room;     // 0 where notes are not wanted
    u32 noted_actions; // a bit for each action whose hits are wanted
    u32 note_bytes;    // claimed in this step, which may exceed the room
};

DEVICE bool events_wanted(const struct event_rings *events) {
    return events->records.slots != NULL;
}

DEVICE void events_resume(struct event_rings *events) {
    ring_resume(&events->records, events->records.producer);
    ring_resume(&events->notes, events->notes.producer);
}

// A batch starts only with half the note ring free, so notes are lost only if it fills that alone.
DEVICE void events_poll(struct event_rings *events) {
    events->note_room = ring_room(&events->notes);
    bool room_for_notes = events->note_room > events->notes.mask / 2;
    events->record_room = room_for_notes ? ring_room(&events->records) : 0;
}

DEVICE u32 events_put_bytes(struct event_rings *events, u32 at, const u8 *bytes, u32 length) {
    for (u32 i = 0; i < length; i++)
        *RING_SLOT(&events->notes, u8, at + i) = bytes[i];
    return at + length;
}

DEVICE u32 note_vectors(const struct note *note) {
    u32 bytes = sizeof *note;
    for (u32 i = 0; i < NOTE_FIELDS; i++)
        bytes += note->lengths[i] == NOTE_FIELD_ABSENT ? 0 : note->lengths[i];
    return vec16_count(bytes);
}

// Returns whether there was room.
DEVICE_CALL bool events_note(struct event_rings *events, struct packet *packet, enum note_kind kind,
                             const struct text *fields) {
    struct note note = {packet->last_note, (u16)kind, {0, 0, 0}};
    for (u32 i = 0; i < NOTE_FIELDS; i++) {
        u32 length = min_u32(fields[i].length, NOTE_FIELD_MAX_BYTES);
        note.lengths[i] = fields[i].bytes ? length : (u32)NOTE_FIELD_ABSENT;
    }
    u32 size = note_vectors(&note) * VEC16_BYTES;
    u32 at = block_atomic_add(&events->note_bytes, size);
    if (at + size > events->note_room) {
        packet->notes_lost = true;
        return false;
    }
    packet->last_note = events->notes.next + at;
    packet->note_count++;
    at = events_put_bytes(events, at, (const u8 *)&note, sizeof note);
    for (u32 i = 0; i < NOTE_FIELDS; i++)
        if (fields[i].bytes)
            at = events_put_bytes(events, at, fields[i].bytes, note.lengths[i]);
    return true;
}

DEVICE u32 events_notes_end(const struct event_rings *events) {
    return events->notes.next + min_u32(events->note_bytes, events->note_room);
}

DEVICE struct event event_of(const struct event_rings *events, const struct packet *packet) {
    const struct headers *headers = &packet->headers;
    struct event event = {*packet, {0}, {0}, events_notes_end(events)};
    for (u32 b = 0; headers->flags & HAS_ADDRESSES && b < address_bytes(headers); b++) {
        event.src[b] = packet->data[src_address_offset(headers) + b];
        event.dst[b] = packet->data[dst_address_offset(headers) + b];
    }
    return event;
}

DEVICE_CALL void events_record(const struct event_rings *events, u32 i,
                               const struct packet *packet) {
    *RING_SLOT(&events->records, struct event, i) = event_of(events, packet);
}

// One thread calls it, after a barrier and a release fence.
DEVICE void events_advance(struct event_rings *events, u32 records) {
    events->notes.next = events_notes_end(events);
    events->note_bytes = 0;
    events->records.next += records;
    ring_publish(&events->notes, events->notes.producer);
    ring_publish(&events->records, events->records.producer);
}
