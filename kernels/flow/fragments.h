// Puts IP fragments together. The one that completes a datagram gets the whole datagram's verdict,
// since a receiver can use none of the others without it.
#pragma once

#include "kernels/flow/key.h"
#include "kernels/flow/partials.h"
#include "kernels/net/fragment.h"

// The members of a packet that say what the stages see of it.
struct packet_view {
    u8 *data;
    u32 length, wire_length;
    struct headers headers;
};

struct datagram_notes {
    struct packet_view other; // the first fragment's at first; see view.h for later
    u32 start, protocol;      // of the first fragment's data; 0 until that has come
    u32 total;                // bytes of data; 0 until the last fragment has come
    u32 first_s;
    u32 enclosing;  // the datagram that its last fragment lay in, counted from 1
    bool is_unread; // its first fragment shows nothing that a filter reads
};

static_assert(sizeof(struct datagram_notes) <= sizeof(((struct partial_buffer *)0)->notes),
              "it lies there");

DEVICE struct datagram_notes *datagram_notes_of(struct partial_buffer *buffer) {
    return (struct datagram_notes *)buffer->notes;
}

DEVICE u64 fragment_key(const u64 *secret, const struct packet *packet, struct fragment fragment) {
    const struct headers *headers = &packet->headers;
    struct sip sip = sip_start(secret);
    ROLLED
    for (u32 i = 0; i < 2 * address_bytes(headers); i += sizeof(u64))
        sip_take(&sip, frame_u64(packet->data, src_address_offset(headers) + i));
    u64 protocol = headers->ip_version == 4 ? fragment.protocol : 0x100;
    sip_take(&sip, protocol << 32 | fragment.id);
    return sip_squeeze(&sip);
}

enum fragment_result { FRAGMENT_KEPT, FRAGMENT_COMPLETES, FRAGMENT_REFUSED };

// Receivers differ on fragments that overlap, or that disagree on the datagram's end. And one that
// has given up on the earlier fragments would join this one with others than we do.
DEVICE bool fragment_fits(struct partial_buffer *buffer, struct fragment fragment, u32 end,
                          u32 now_s) {
    enum { SHORTEST_WAIT_S = 10 };
    const struct datagram_notes *notes = datagram_notes_of(buffer);
    u32 end_unit = (end + FRAGMENT_UNIT - 1) / FRAGMENT_UNIT;
    bool ends_well = fragment.is_last
                         ? !notes->total && buffer->extent <= end_unit
                         : end % FRAGMENT_UNIT == 0 && (!notes->total || end < notes->total);
    return ends_well && end > fragment.offset && end <= MAX_DATAGRAM_BYTES &&
           (int)(now_s - notes->first_s) <= SHORTEST_WAIT_S &&
           !partial_has_any(buffer, fragment.offset / FRAGMENT_UNIT, end_unit);
}

// The first fragment brings all headers, from the link's on. Data beyond the buffer is left out.
DEVICE void fragment_copy(struct partial_buffer *buffer, const struct packet *packet,
                          struct fragment fragment) {
    struct datagram_notes *notes = datagram_notes_of(buffer);
    u32 end = min_u32(fragment.offset + packet->headers.end - fragment.start, PARTIAL_BYTES);
    u32 lead = fragment.offset ? 0 : fragment.start;
    if (fragment.offset < end)
        bytes_copy_run(partial_bytes(buffer) + fragment.offset - lead,
                       packet->data + fragment.start - lead, end - fragment.offset + lead);
    if (fragment.offset)
        return;
    notes->other.headers = packet->headers;
    notes->start = fragment.start;
    notes->protocol = fragment.protocol;
}

// Returns an enum fragment_result. `is_read` is false only for a first fragment, whose datagram
// then needs no judging.
DEVICE u32 fragment_add(struct partial_ref ref, const struct packet *packet,
                        struct fragment fragment, bool is_read, u32 now_s) {
    struct datagram_notes *notes = datagram_notes_of(ref.buffer);
    u32 end = fragment.offset + packet->headers.end - fragment.start;
    if (!ref.buffer->extent)
        notes->first_s = now_s;
    if (!fragment_fits(ref.buffer, fragment, end, now_s) ||
        (is_read && !fragment.offset && fragment.start > PARTIAL_LEAD_BYTES)) {
        bool harmless = notes->is_unread ? fragment.offset || !is_read : !is_read;
        return harmless ? FRAGMENT_KEPT : FRAGMENT_REFUSED;
    }
    notes->is_unread |= !is_read;
    notes->total = fragment.is_last ? end : notes->total;
    partial_mark(ref.buffer, fragment.offset / FRAGMENT_UNIT,
                 (end + FRAGMENT_UNIT - 1) / FRAGMENT_UNIT);
    bool whole = notes->total && partial_run(ref.buffer) * FRAGMENT_UNIT >= notes->total;
    ref.partial->seen_s = now_s;
    if (notes->is_unread) {
        ref.partial->state = whole ? PARTIAL_FREE : PARTIAL_SETTLED;
        return FRAGMENT_KEPT;
    }
    fragment_copy(ref.buffer, packet, fragment);
    ref.partial->state = whole ? PARTIAL_IN_USE : PARTIAL_OPEN;
    return whole ? FRAGMENT_COMPLETES : FRAGMENT_KEPT;
}
