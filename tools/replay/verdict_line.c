#include "tools/replay/verdict_line.h"

#include <stdlib.h>

#include "daemon/observe/event_json.h"
#include "daemon/ports/plain/host_end.h"

enum { RECORD_SLOTS = 4096, NOTE_BYTES = 8 << 20 };

bool verdict_printer_create(struct verdict_printer *printer, const struct spec *spec,
                            struct queue_map *queue_map, struct error *error) {
    *printer = (struct verdict_printer){spec, .gathered = allocate(NOTE_BYTES, 1)};
    printer->records = host_ring_create(queue_map, RECORD_SLOTS, sizeof(struct event), error);
    printer->notes = host_ring_create(queue_map, NOTE_BYTES, 1, error);
    queue_map->configs[0].events = (struct event_rings){printer->records, printer->notes};
    return printer->records.slots && printer->notes.slots;
}

// Notes are linked from the last to the first, so they are laid out from the end.
static struct noted_event gather_notes(struct verdict_printer *printer, const struct event *event) {
    const struct ring *notes = &printer->notes;
    u8 *start = printer->gathered + NOTE_BYTES;
    u32 at = event->packet.last_note;
    for (u32 i = 0; i < event->packet.note_count; i++) {
        const struct note *note = (const struct note *)((u8 *)notes->slots + (at & notes->mask));
        u32 bytes = note_vectors(note) * VEC16_BYTES;
        start -= bytes;
        for (u32 b = 0; b < bytes; b++)
            start[b] = ((const u8 *)notes->slots)[(at + b) & notes->mask];
        at = note->previous;
    }
    return (struct noted_event){event, start, printer->gathered + NOTE_BYTES};
}

u32 verdict_printer_take(struct verdict_printer *printer, FILE *out) {
    u32 count = ring_filled(&printer->records);
    if (!count)
        return 0;
    for (u32 i = 0; i < count; i++) {
        struct noted_event noted =
            gather_notes(printer, RING_SLOT(&printer->records, struct event, i));
        print_verdict_line(printer->spec, &noted, ++printer->frames, out);
    }
    // Batches are published whole, so the last event ends one.
    u32 notes_end = RING_SLOT(&printer->records, struct event, count - 1)->notes_end;
    host_consume(&printer->notes, notes_end - printer->notes.next);
    host_consume(&printer->records, count);
    return count;
}

void verdict_printer_free(struct verdict_printer *printer) {
    free(printer->gathered);
}
