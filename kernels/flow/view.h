// What the filters see of a packet, where that is not the packet as it arrived. With IS_VIEW, its
// headers are one of these:
//
//   those of the packet in a tunnel (IS_INNER);
//   those of a datagram that this fragment has completed (IS_REASSEMBLED), where `data` and the
//   lengths lead to the table of fragments;
//   veiled: without a protocol, so that filters find nothing in a fragment that has been kept.
//
// Only the frame as it arrived can move between multiprocessors. So a completed datagram is set
// aside meanwhile, and the veiled packet has its number.
#pragma once

#include "kernels/flow/fragments.h"

DEVICE void view_veil(struct packet *packet) {
    packet->headers.flags = IS_VIEW | HAS_ADDRESSES | (packet->headers.flags & IS_REASSEMBLED);
    packet->headers.protocol = packet->headers.tcp_flags = 0;
    packet->datagram = 0;
}

// The datagram that the packet has completed, counted from 1, or 0.
DEVICE u32 view_datagram(const struct partial_table *table, const struct packet *packet) {
    if (packet->headers.flags & IS_REASSEMBLED)
        return (u32)((u64)(packet->data - (const u8 *)table->buffers) / sizeof *table->buffers) + 1;
    return packet->headers.flags == (IS_VIEW | HAS_ADDRESSES) ? packet->datagram : 0;
}

DEVICE struct packet_view view_of(const struct packet *packet) {
    return (struct packet_view){.data = packet->data,
                                .length = packet->length,
                                .wire_length = packet->wire_length,
                                .headers = packet->headers};
}

DEVICE void view_swap(struct packet *packet, struct packet_view *other) {
    struct packet_view view = *other;
    *other = view_of(packet);
    packet->data = view.data;
    packet->length = view.length;
    packet->wire_length = view.wire_length;
    packet->headers = view.headers;
}

// Does nothing unless the packet shows a completed datagram.
DEVICE_CALL void view_set_aside(const struct partial_table *table, struct packet *packet) {
    if (!(packet->headers.flags & IS_REASSEMBLED))
        return;
    u32 datagram = view_datagram(table, packet);
    view_swap(packet, &datagram_notes_of(&table->buffers[datagram - 1])->other);
    view_veil(packet);
    packet->datagram = datagram;
}

// Does nothing unless a datagram has been set aside.
DEVICE_CALL void view_take_up(const struct partial_table *table, struct packet *packet) {
    u32 datagram = view_datagram(table, packet);
    if (!datagram || packet->headers.flags & IS_REASSEMBLED)
        return;
    view_swap(packet, &datagram_notes_of(&table->buffers[datagram - 1])->other);
    packet_read_seq(packet);
}

// Shows the datagram that the packet has just completed.
DEVICE void view_reassembled(const struct partial_table *table, struct packet *packet, u32 index) {
    struct partial_buffer *buffer = &table->buffers[index];
    struct datagram_notes *notes = datagram_notes_of(buffer);
    notes->enclosing = view_datagram(table, packet);
    view_set_aside(table, packet);
    notes->other.data = partial_bytes(buffer) - notes->start;
    notes->other.length = notes->start + min_u32(notes->total, PARTIAL_BYTES);
    notes->other.wire_length = notes->start + notes->total;
    view_swap(packet, &notes->other);
    packet_parse_reassembled(packet, notes->start, notes->protocol);
}

// Returns the next datagram to release: the one that encloses it, or itself if its bucket is busy.
DEVICE_CALL u32 view_try_release(const struct partial_table *table, u32 datagram, u32 state) {
    struct partial_ref ref = partial_try_index(table, datagram - 1);
    if (!ref.bucket) {
        gw_thread_pause();
        return datagram;
    }
    u32 enclosing = datagram_notes_of(ref.buffer)->enclosing;
    ref.partial->state = state;
    partial_save(table, ref, PARTIAL_IN_USE, 0);
    partial_unlock(ref);
    return enclosing;
}

// Gives the packet its own headers back, once the filters are done. If they have stopped a
// datagram, the receiver still has its other fragments, so the missing one must not pass when it
// comes again.
DEVICE_CALL void view_end(const struct partial_table *table, struct packet *packet) {
    view_set_aside(table, packet);
    bool stopped = packet->outcome.verdict && packet->outcome.verdict != VERDICT_FORWARD;
    for (u32 datagram = view_datagram(table, packet); datagram;)
        datagram = view_try_release(table, datagram, stopped ? PARTIAL_BLOCKED : PARTIAL_FREE);
    packet_parse_any(packet);
    if (packet->outcome.verdict != VERDICT_RESPOND) // whose reply is described in its place
        packet_read_seq(packet);
}
